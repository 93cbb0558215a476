"""Runs programs under the file guard, in a project of the test's own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import graphscope
from graphscope._run.files.guard import FileGuard
from tests.cli.commands import PATIENCE

PRECIOUS = "three days of training"


def contents(folder):
    """Describe everything below a folder, closely enough to notice any change."""
    return {
        path: (path.lstat().st_mode, path.lstat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


def environment(guard, project):
    """Return an environment in which every Python process enters the guard as it starts."""
    startup = project.parent / "startup"
    startup.mkdir(exist_ok=True)
    (startup / "sitecustomize.py").write_text("import graphscope._run.files as f; f.enter()")
    path = os.pathsep.join(map(str, [startup, Path(graphscope.__file__).parents[1]]))
    return guard.environment({**os.environ, "PYTHONPATH": path})


def trial(project, code, *, fenced=False):
    """Run code or a file, check that it passes and changes nothing, and return what it printed.

    The kernel's fence is off by default, so that it cannot hide a fault in the diversion.
    """
    words = [str(code)] if isinstance(code, Path) else ["-c", textwrap.dedent(code)]
    before = contents(project)
    with FileGuard(folder=project) as guard:
        command = [sys.executable, *words]
        done = subprocess.run(
            guard.command(command) if fenced else command,
            cwd=project,
            env=environment(guard, project),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        assert guard.changed() == []
    assert done.returncode == 0, done.stdout + done.stderr
    assert contents(project) == before
    return done.stdout
