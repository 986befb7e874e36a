"""A page, as a real browser has it."""

import os
import shutil
import subprocess

MARKUP = "<img src=x onerror=alert(1)><script>document.title='run'</script>"


def rendered(path):
    browser = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    assert browser, "install Chromium"
    options = ["--headless", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    options += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={path.parent}/profile"]
    options += ["--no-sandbox"] * (os.geteuid() == 0)
    command = [browser, *options, path.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout
