"""The package works from a wheel and from a git URL, away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = """
import torch
import graphscope as gs

model = torch.nn.Linear(4, 2)
with gs.record(model) as rec:
    model(torch.ones(4)).sum().backward()
for name in ("run.gscope", "run.svg", "run.html"):
    rec.save(name)
print(gs.__file__)
"""


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def pip(command, *arguments):
    offline = ("--no-index", "--no-deps", "--no-build-isolation")
    run(sys.executable, "-m", "pip", command, *offline, *arguments)


def wheel(folder):
    pip("wheel", "--wheel-dir", folder, ROOT)
    return next(folder.glob("torch_graphscope-*-py3-none-any.whl"))


def git_url(folder):
    """A repository of the files as they are now, committed or not."""
    changing = shutil.ignore_patterns("__pycache__")  # Other tests may be writing there.
    shutil.copytree(ROOT / "graphscope", folder / "graphscope", ignore=changing)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ("git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost")
    for arguments in (("init",), ("add", "."), ("commit", "--no-gpg-sign", "-m", "All")):
        run(*git, *arguments)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_it_installs_whole_and_runs(source, tmp_path):
    site = tmp_path / "site"
    pip("install", "--target", site, source(tmp_path / "source"))
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}

    imported = Path(run(sys.executable, "-c", PROGRAM, **elsewhere).strip())
    assert imported.parent == site / "graphscope"
    assert imported.with_name("py.typed").exists()
    assert "AddmmBackward0" in (tmp_path / "run.html").read_text(encoding="utf-8")
    command = site / "bin" / "graphscope"
    assert "identical" in run(command, "diff", "run.gscope", "run.gscope", **elsewhere)
