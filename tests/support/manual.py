"""The docs' code blocks, and a way to run them."""

import re
import subprocess

from tests.support.site import PROGRAMS, ROOT

PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)


def run_block(site, block):
    """As typed, but with a smaller market, and on the site's own port."""
    block = block.replace("market --out", "market --requests 3000 --out")
    block = block.replace("localhost:8600", f"127.0.0.1:{site.env['CLICKLOOP_SERVE__PORT']}")
    env = site.env | {"PATH": f"{PROGRAMS}:{site.env['PATH']}", "no_proxy": "127.0.0.1"}
    command = ["bash", "-ec", block]
    return subprocess.check_output(command, cwd=site.path, env=env, text=True)
