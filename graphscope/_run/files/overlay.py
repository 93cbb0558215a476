"""A view of the file system in which every change goes to a scratch folder.

The scratch folder mirrors absolute paths: a write to /data/log.txt lands in <scratch>/data/log.txt,
and that copy hides the original from then on. A removal or a rename leaves a *note* beside the
copies, which says what original a name now stands for, if any. So renaming a dataset copies
nothing. All of this state is on disk, which gives every process of a trial the same view.
"""

import errno
import io
import os
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NamedTuple

real = SimpleNamespace(**vars(os), open_file=io.open)
"""The functions of `os` as they were before any was diverted."""

_SYSTEM_FOLDERS = ("/dev", "/proc", "/sys")
"""Only the kernel can follow their links. Their files can be written, but never removed."""

_NOTES = ".graphscope-notes"
_MOST_LINKS = 40  # Where Linux gives up on a chain of symbolic links.


class Place(NamedTuple):
    """What a path leads to in the view."""

    path: str
    """The absolute path that the program knows it by."""
    original: str | None
    """The real file or folder that shows here, unless the copy hides it."""
    copy: str
    """Where changes go. Where writes are let through, this is the real path."""
    mode: int
    """Its type and permissions, or 0 if nothing is here."""
    is_copied: bool
    is_diverted: bool = True

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def readable(self) -> str:
        """The real path to read. A folder keeps its identity when something is written into it."""
        is_hidden = self.is_copied and not self.is_folder
        return self.original if self.original and not is_hidden else self.copy


class Overlay:
    """Finds and changes files in the view. Errors are those that the system would raise."""

    def __init__(self, copies: str, allowed: Iterable[str], guarded: Iterable[str] = ()) -> None:
        """Writes go through in the `allowed` folders, except in their `guarded` subfolders."""
        self.copies = copies
        self._allowed = frozenset(allowed)
        self._guarded = frozenset(guarded)
        # A trial changes no original, so the folders on the way to a file are looked up once.
        self._original_folders: dict[str, int] = {}

    def working_folder(self) -> str:
        """Return the working folder by the path that the program knows, also if it is a copy.

        No other path is translated back. If the folder of copies stood for "/", a program that
        empties /tmp would walk the whole disk.
        """
        path: str = real.getcwd()
        if not path.startswith(self.copies + os.sep):
            return path
        path = path.removeprefix(self.copies)
        return f"{path[1]}:{path[2:]}" if os.name == "nt" else path

    def find(self, path: Any, follow: bool = True) -> Place:
        """Resolve a path name by name, as the kernel does. Only the last name may be missing."""
        path = os.fsdecode(path)
        if not path:
            raise failure(errno.ENOENT)
        if not os.path.isabs(path):
            path = os.path.join(self.working_folder(), path)
        if os.name == "nt":
            path = os.path.abspath(path)  # Windows resolves ".." in the text.
        for _ in range(_MOST_LINKS):
            found = self._walk(path, follow)
            if isinstance(found, Place):
                return found
            path = found
        raise failure(errno.ELOOP)

    def _walk(self, path: str, follow: bool) -> Place | str:
        """Return the place, or the path to try instead if there is a link on the way."""
        drive, rest = os.path.splitdrive(path.removeprefix("\\\\?\\"))
        if drive.startswith("\\\\."):  # A device or a pipe of Windows.
            return _let_through(path)
        trail = [self._top(drive + os.sep)]
        names = rest.rstrip(os.sep).split(os.sep)
        for count, name in enumerate(names, 1):
            if not trail[-1].is_folder:
                raise failure(errno.ENOTDIR if trail[-1].mode else errno.ENOENT)
            if name == ".." and len(trail) > 1:
                trail.pop()
            elif name not in ("", ".", ".."):
                place = self._child(trail[-1], name)
                if place.path in _SYSTEM_FOLDERS and not {"shm", ".."} & set(names[count:]):
                    return _let_through(os.path.join(place.path, *names[count:]))
                if stat.S_ISLNK(place.mode) and (follow or count < len(names)):
                    target = real.readlink(place.readable)
                    return os.path.join(trail[-1].path, target, *names[count:])
                trail.append(place)
        return trail[-1]

    def _top(self, folder: str) -> Place:
        """Return a folder from which on writes are diverted, such as the root."""
        drive, rest = os.path.splitdrive(folder)
        copy = os.path.join(self.copies, drive.strip(":\\"), rest.lstrip(os.sep))
        return Place(folder, folder, copy, stat.S_IFDIR, is_copied=True)

    def _child(self, folder: Place, name: str) -> Place:
        """Look one name up in a folder of the view."""
        path = _join(folder.path, name)
        if not folder.is_diverted and path in self._guarded:
            folder = self._top(folder.path)
        copy = _join(folder.copy, name)
        if not folder.is_diverted or path in self._allowed:
            return _let_through(path)
        original = folder.original and _join(folder.original, name)
        copy_mode = 0
        if folder.is_copied:
            copy_mode = _mode(copy)
            if real.access(note := _note_path(copy), os.F_OK):
                with real.open_file(note, "rb") as file:
                    original = os.fsdecode(file.read())
        mode = self._original_mode(original) if original else 0
        return Place(path, original if mode else None, copy, copy_mode or mode, bool(copy_mode))

    def _original_mode(self, path: str) -> int:
        mode = self._original_folders.get(path) or _mode(path)
        if stat.S_ISDIR(mode):
            self._original_folders[path] = mode
        return mode

    def names(self, folder: Place) -> list[str]:
        """List a folder: the originals that still show, and what the program has put there."""
        names: list[str] = real.listdir(folder.readable)
        if not folder.is_copied:
            return names
        changed = {*real.listdir(folder.copy)}
        if _NOTES in changed:
            changed.update(real.listdir(_join(folder.copy, _NOTES)))
        present = [name for name in changed - {_NOTES} if self._child(folder, name).mode]
        return [name for name in names if name not in changed] + sorted(present)

    def writable(self, place: Place, keep: bool = True) -> str:
        """Return the real path to write to. With `keep`, it starts with the original's content."""
        if not place.is_diverted or place.is_copied:
            return place.copy
        _make_folders(place.copy if place.is_folder else os.path.dirname(place.copy))
        if place.original is None or place.is_folder:
            return place.copy
        draft = self._draft()
        if stat.S_ISLNK(place.mode):
            real.symlink(real.readlink(place.original), draft)
        elif stat.S_ISREG(place.mode):
            _copy_file(place.original, draft, keep)
        else:
            return place.original  # A pipe or a device stores nothing.
        if _mode(place.copy):  # Another process was quicker, and may have written to its copy.
            real.unlink(draft)
        else:
            real.replace(draft, place.copy)
        return place.copy

    def vacant(self, place: Place) -> str:
        """Return the real path at which to create something that must not exist yet."""
        if place.mode:
            raise failure(errno.EEXIST)
        return self.writable(place)

    def remove(self, place: Place, folder: bool) -> None:
        """Remove a file, or with `folder` an empty folder."""
        _refuse_system_files(place)
        if not place.is_diverted:
            (real.rmdir if folder else real.unlink)(place.copy)
            return
        self._check_removable(place, folder)
        if place.original:
            self._note(place, None)
        if place.is_copied and folder:
            notes = _join(place.copy, _NOTES)
            if _mode(notes):
                for name in real.listdir(notes):
                    real.unlink(_join(notes, name))
                real.rmdir(notes)
            real.rmdir(place.copy)
        elif place.is_copied:
            real.unlink(place.copy)

    def _check_removable(self, place: Place, folder: bool) -> None:
        if not place.mode:
            raise failure(errno.ENOENT)
        if place.is_folder != folder:
            raise failure(errno.ENOTDIR if folder else errno.EISDIR)
        if folder and self.names(place):
            raise failure(errno.ENOTEMPTY)

    def rename(self, source: Place, target: Place) -> None:
        """Move a file or a folder, replacing the target."""
        _refuse_system_files(source, target)
        if not source.mode:
            raise failure(errno.ENOENT)
        if source.path == target.path:
            return
        if target.path.startswith(source.path + os.sep):
            raise failure(errno.EINVAL)
        if source.is_folder and source.original and source.is_diverted and not target.is_diverted:
            raise failure(errno.EXDEV)  # As between two disks: `shutil.move` then copies.
        if target.mode:
            self._check_removable(target, source.is_folder)
        if not target.is_diverted:
            _move(self.writable(source), target.copy)
        else:
            is_copied = source.is_copied or not source.is_diverted
            if target.is_folder or (target.mode and not is_copied):
                self.remove(target, target.is_folder)
            if source.is_diverted and source.original:
                self._note(target, source.original)
            if is_copied:
                _make_folders(os.path.dirname(target.copy))
                _move(source.copy, target.copy)
        if source.is_diverted and source.original:
            self._note(source, None)

    def link(self, source: Place, target: Place) -> None:
        """Make a hard link. One to an original is only a note, so that nothing is copied."""
        path = self.vacant(target)
        if source.readable == source.original and target.is_diverted and not source.is_folder:
            self._note(target, source.original)
        else:
            real.link(self.writable(source), path)

    def _note(self, place: Place, original: str | None) -> None:
        """Write down which original shows at a place from now on."""
        note, draft = _note_path(place.copy), self._draft()
        _make_folders(os.path.dirname(note))
        with real.open_file(draft, "wb") as file:
            file.write(os.fsencode(original or ""))
        real.replace(draft, note)

    def _draft(self) -> str:
        """Name a file to fill and then move into place, so that no process sees half of it."""
        return f"{self.copies}-{os.urandom(8).hex()}"


def failure(code: int) -> OSError:
    """Make the exception that Python raises for an error number, such as FileNotFoundError."""
    return OSError(code, os.strerror(code))


def _refuse_system_files(*places: Place) -> None:
    for place in places:
        top = "/".join(place.path.split("/")[:2])
        if top in _SYSTEM_FOLDERS and not place.path.startswith("/dev/shm/"):
            raise failure(errno.EPERM)


def _let_through(path: str) -> Place:
    return Place(path, None, path, _mode(path), is_copied=False, is_diverted=False)


def _join(folder: str, name: str) -> str:
    """Join two parts, in a fifth of the time of `os.path.join`. Each opened file needs dozens."""
    return folder.rstrip(os.sep) + os.sep + name


def _note_path(copy: str) -> str:
    folder, _, name = copy.rpartition(os.sep)
    return os.sep.join((folder, _NOTES, name))


def _mode(path: str) -> int:
    try:
        return int(real.lstat(path).st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return 0


def _make_folders(path: str) -> None:
    if not _mode(path):
        _make_folders(os.path.dirname(path))
        with suppress(FileExistsError):
            real.mkdir(path)


def _copy_file(source: str, target: str, keep: bool) -> None:
    with real.open_file(target, "wb") as copy:
        if keep:
            with real.open_file(source, "rb") as original:
                shutil.copyfileobj(original, copy)
    status = real.stat(source)
    real.chmod(target, stat.S_IMODE(status.st_mode))
    real.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def _move(source: str, target: str) -> None:
    """Rename, also where only the scratch folder makes it a move between two disks."""
    try:
        real.replace(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV or not stat.S_ISREG(_mode(source)):
            raise
        _copy_file(source, target, keep=True)
        real.unlink(source)
