"""The report, in a real browser."""

import os
import shutil
import subprocess

from clickloop.verdict import KPIS, Delta, Evidence, Verdict

MARKUP = "<img src=x onerror=alert(1)><script>document.title='run'</script>"


def rendered(path):
    browser = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    assert browser, "install Chromium"
    options = ["--headless", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    options += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={path.parent}/profile"]
    options += ["--no-sandbox"] * (os.geteuid() == 0)
    command = [browser, *options, path.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_the_report_draws_curves_and_kpis_and_keeps_text_as_text(folder, market_logs):
    registry = folder.for_market()
    folder.run("report", "--out", "empty.html")
    assert "No version has been published" in rendered(folder.path / "empty.html")
    folder.run("train", *market_logs)
    values = dict.fromkeys([*KPIS, "log_loss"], 1.0)
    evidence = Evidence(9000, 900, values, values, dict.fromkeys(values, Delta(0.02, 0.01, 0.03)))
    registry.record(2, [Verdict(1, "dstn/2", MARKUP, "promote", MARKUP, 0, evidence)])
    folder.run("report")
    page = rendered(folder.config.home / "report.html")
    assert (page.count("<svg"), page.count("<polyline")) == (9, 6)
    assert "RPM: revenue per 1,000 requests" in page and "+2.0%" in page
    assert "&lt;img" in page and not any(tag in page for tag in ("<img", "<script", "<link"))
