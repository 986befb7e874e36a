"""What the docs show is what the product does."""

import re
import runpy
import shlex
import subprocess

import pytest

from clickloop.config import Config
from clickloop.config_file import load_config
from infra.options import build_parser
from tests.support.manual import PAGES, blocks, run_block
from tests.support.site import ROOT


def test_the_settings_page_is_written_from_the_code(tmp_path):
    generator = runpy.run_path(str(ROOT / "docs/configuration.py"))
    assert generator["page"]() == generator["PAGE"].read_text(), "run `make docs`"
    (tmp_path / "c.toml").write_text(blocks("configuration", "toml")[0])
    assert load_config({"CLICKLOOP_CONFIG": str(tmp_path / "c.toml")}) == Config()


@pytest.mark.parametrize("name", PAGES)
def test_every_setting_command_and_link_exists(name, tmp_path):
    text = PAGES[name].read_text()
    for settings in blocks(name, "toml"):
        (tmp_path / "c.toml").write_text(settings)
        load_config({"CLICKLOOP_CONFIG": str(tmp_path / "c.toml")})
    for line in "\n".join(blocks(name, "sh")).splitlines():
        if found := re.search(r"(?:^|exec \w+ |python )clickloop ([^#&\[]*)", line):
            build_parser().parse_args(shlex.split(found[1]))
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        path = PAGES[name].parent / target if target else PAGES[name]
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles], anchor


def test_your_own_logs(site):
    (site.path / "clickloop.toml").unlink()
    del site.env["CLICKLOOP_CONFIG"]
    said = run_block(site, blocks("files", "sh")[0])
    assert "Learned 12,000 examples" in said and "Report:" in said


def test_what_ifs(folder):
    del folder.env["CLICKLOOP_CONFIG"]
    said = run_block(folder, blocks("whatif", "sh")[0])
    assert "reserve=0.06" in said and "bid.c3=+50%" in said
    assert (folder.config.home / "tune.html").exists()


def test_a_failing_command_fails_its_block(folder):
    with pytest.raises(subprocess.CalledProcessError):
        run_block(folder, "clickloop join missing.csv\ntrue")
