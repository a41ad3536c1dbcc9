"""Servers that some tests need, installed from conda-forge into the checkout's `.tools`."""

import shutil
import subprocess
from pathlib import Path

import pytest

TOOLS = Path(__file__).resolve().parents[2] / ".tools"


def conda_prefix(name: str, *packages: str) -> Path:
    """The folder of an environment that holds `packages`. It is installed once, and again when they change."""
    prefix = TOOLS / name
    receipt = prefix / ".installed"  # written last, so an interrupted installation is started over
    wanted = " ".join(packages)
    if receipt.exists() and receipt.read_text() == wanted:
        return prefix
    micromamba = shutil.which("micromamba")
    if micromamba is None:
        pytest.fail(f"Install micromamba and put it on PATH: it fetches {wanted} from conda-forge.", pytrace=False)
    shutil.rmtree(prefix, ignore_errors=True)
    command = [micromamba, "create", "--yes", "--quiet", "--prefix", str(prefix)]
    subprocess.run([*command, "--override-channels", "--channel", "conda-forge", *packages], check=True)
    receipt.write_text(wanted)
    return prefix
