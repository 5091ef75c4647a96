"""minidl works when it is installed, away from this checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.slow
def test_the_base_install_trains_and_generates(tmp_path):
    shutil.copytree(ROOT / "minidl", tmp_path / "source" / "minidl", ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "setup.cfg", "README.md", "LICENSE":
        shutil.copy(ROOT / name, tmp_path / "source")
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    scripts = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin")

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run(sys.executable, "-m", "venv", "env")
    run(scripts / "python", "-m", "pip", "install", "./source")
    shutil.rmtree(tmp_path / "source")
    assert "validation loss" in run(scripts / "minidl", "train", "--steps", "20")
    assert run(scripts / "minidl", "generate", "runs/001", "--prompt", "The", "--max-new-tokens", "9").startswith("The")
