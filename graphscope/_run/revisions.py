"""Checks revisions out into temporary trees, leaving the user's tree, index and stash alone."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

WORKING_TREE = "."

# Git sets these for its hooks, and they would point a new checkout at the user's index.
_POINTERS = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "GIT_PREFIX")


def working_tree() -> Path:
    """Return the top folder of the repository that holds the current folder."""
    try:
        return Path(_git(Path.cwd(), "rev-parse", "--show-toplevel").rstrip("\n")).resolve()
    except ValueError as error:
        raise ValueError(f"--git needs a repository: {error}") from None


def commit_of(root: Path, revision: str, side: str) -> str:
    """Return the commit that a revision names. `side` is what an error calls it."""
    try:
        name = f"{revision}^{{commit}}"
        return _git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", name).strip()
    except ValueError:
        shallow = _git(root, "rev-parse", "--is-shallow-repository").strip() == "true"
        hint = "; this clone is shallow, so fetch it first" if shallow else ""
        raise ValueError(f"{side} is {revision!r}, an unknown revision in {root}{hint}") from None


@contextmanager
def checked_out(root: Path, commit: str, script: Path | None) -> Iterator[Path]:
    """Check a commit out for the block, with the untracked files of `root` in it too."""
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(TemporaryDirectory(prefix="graphscope-"))
        tree = Path(folder).resolve() / root.name
        _add_tree(root, commit, tree, script, cleanup)
        yield tree


def _add_tree(root: Path, commit: str, tree: Path, script: Path | None, cleanup: ExitStack) -> None:
    cleanup.callback(_remove_tree, root, tree)
    _git(root, "-c", f"core.hooksPath={os.devnull}", "worktree", "add", "--detach", tree, commit)
    for entry in _entries(root, "ls-tree", "-r", "-d", "-z", commit):
        facts, _, name = entry.partition("\t")
        if facts.split()[1] == "commit" and (root / name / ".git").exists():  # A submodule.
            _add_tree(root / name, facts.split()[2], tree / name, script, cleanup)
    for name in _entries(root, "ls-files", "--others", "--directory", "-z"):
        _share(root / name, tree / name, script)


def _remove_tree(root: Path, tree: Path) -> None:
    """Remove a checkout. Once its folder is gone, git forgets it whatever state it was left in."""
    shutil.rmtree(tree, ignore_errors=True)
    _git(root, "worktree", "remove", "--force", "--force", tree, check=False)


def _share(source: Path, target: Path, script: Path | None) -> None:
    """Make an untracked file or folder show in a checkout.

    Data is linked. Code is copied, since Python follows a script's link to find its imports.
    """
    if source.name == "__pycache__" or target.is_relative_to(source):
        return
    holds_script = script is not None and source in script.parents
    if source.is_dir() and (holds_script or (target.is_dir() and not target.is_symlink())):
        for entry in source.iterdir():
            _share(entry, target / entry.name, script)
    elif not os.path.lexists(target) and not any(map(Path.is_file, target.parents)):
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_file() and (source.suffix == ".py" or source == script):
            shutil.copy(source, target)
        else:
            target.symlink_to(source)


def _entries(root: Path, *arguments: str) -> list[str]:
    """Run a command of git's that ends each entry with a NUL, and list the entries."""
    return _git(root, *arguments).split("\0")[:-1]


def _git(folder: Path, *arguments: str | Path, check: bool = True) -> str:
    environment = {name: value for name, value in os.environ.items() if name not in _POINTERS}
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env=environment, capture_output=True, check=False
        )
    except FileNotFoundError:
        raise ValueError("git is not installed, or not on the PATH") from None
    if done.returncode and check:
        raise ValueError(os.fsdecode(done.stderr).strip().removeprefix("fatal: "))
    return os.fsdecode(done.stdout)
