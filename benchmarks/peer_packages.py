"""Installs peers where the project's own environment never sees them."""

import site
import subprocess
import sys
import sysconfig
from pathlib import Path

_FOLDER = Path(__file__).parents[1] / "build/python"
PYTHON = _FOLDER / "bin/python"


def install(*requirements: str) -> None:
    """They can then be imported. They use this environment's PyTorch and NumPy."""
    packages = Path(sysconfig.get_path("purelib", vars={"base": str(_FOLDER)}))
    if not packages.exists():
        subprocess.run([sys.executable, "-m", "venv", _FOLDER], check=True)
    (packages / "project.pth").write_text(site.getsitepackages()[0])
    command = [PYTHON, "-m", "pip", "install", "-q", *requirements]
    subprocess.run([*command, "--disable-pip-version-check"], check=True, stdout=sys.stderr)
    sys.path.append(str(packages))
