"""Notices files of the working folder that changed in spite of the guard."""

import os
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from pathlib import Path

# A look at one file takes about 5 µs on a local disk, and up to 100 times that over a network.
MOST_FILES = 20_000
MOST_FILES_IN_A_FOLDER = 500
"""A folder with more holds data. Its own time stamp still shows what is added or removed."""

_NOT_THE_USERS_WORK = (".git", "__pycache__")


class Survey:
    """The sizes and time stamps of the files nearest to the top of a folder."""

    def __init__(self, root: Path, skipped: Collection[str]) -> None:
        self._root = root
        self._skipped = skipped
        self._stamps: dict[Path, tuple[int, ...] | None] = {}
        self._whole_folders: set[Path] = set()
        folders = deque([root])
        while folders and len(self._stamps) < MOST_FILES:
            folder = folders.popleft()
            self._stamps[folder] = _stamp(folder)
            entries = self._entries(folder)
            if len(entries) <= MOST_FILES_IN_A_FOLDER:
                self._whole_folders.add(folder)
            for entry in entries:
                self._stamps[Path(entry)] = _stamp(Path(entry))
                if entry.is_dir(follow_symlinks=False):
                    folders.append(Path(entry))

    def changed(self) -> list[Path]:
        """List what was changed, added or removed since, relative to the folder."""
        changed = {path for path, stamp in self._stamps.items() if _stamp(path) != stamp}
        # Each is listed again, since a time stamp may not tick between two quick changes.
        for folder in self._whole_folders:
            if folder.is_dir():
                changed.discard(folder)
                present = map(Path, self._entries(folder))
                changed.update(path for path in present if path not in self._stamps)
        return sorted(path.relative_to(self._root) for path in changed if not _is_our_output(path))

    def _entries(self, folder: Path) -> list[os.DirEntry[str]]:
        with suppress(OSError), os.scandir(folder) as entries:
            wanted = (
                entry
                for entry in entries
                if entry.name not in _NOT_THE_USERS_WORK and entry.path not in self._skipped
            )
            return list(islice(wanted, MOST_FILES_IN_A_FOLDER + 1))
        return []


def _stamp(path: Path) -> tuple[int, ...] | None:
    with suppress(OSError):
        status = path.lstat()
        return status.st_size, status.st_mtime_ns, status.st_ino, status.st_mode
    return None


def _is_our_output(path: Path) -> bool:
    """Tell whether the user sent graphscope's own output there, as with `> check.log`."""
    with suppress(OSError):
        return any(os.path.samestat(path.stat(), os.fstat(stream)) for stream in (1, 2))
    return False
