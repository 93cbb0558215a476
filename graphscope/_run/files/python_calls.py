"""Sends the file functions of Python's standard library through the overlay.

`pathlib`, `shutil`, `tempfile`, `logging`, NumPy and the rest are built on `open` and a few
functions of `os`, so only those are replaced.
"""

import errno
import genericpath
import io
import os
import posixpath
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial, update_wrapper
from types import FunctionType, ModuleType
from typing import Any

from graphscope._run.files.overlay import Overlay, Place, failure, real

_READERS = ("stat", "access", "statvfs", "pathconf", "getxattr", "listxattr")
_CHANGERS = ("chmod", "chown", "chflags", "utime", "truncate", "setxattr", "removexattr")
_CREATORS = ("mkdir", "mkfifo", "mknod")
_FOR_LINKS = ("lchmod", "lchown", "lchflags")

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0)


class Diverted:
    """Stands in for a built-in function. Like one, it does not become a method in a class."""

    def __init__(self, original: Callable[..., Any], replacement: Callable[..., Any]) -> None:
        update_wrapper(self, original)
        self._replacement = replacement

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._replacement(*args, **kwargs)
        except OSError as error:
            if args and isinstance(args[0], str | bytes | os.PathLike):
                error.filename = os.fspath(args[0])  # Not the path in the scratch folder.
            raise

    def __reduce__(self) -> str:
        return str(vars(self)["__name__"])


class PythonCalls:
    """The replacements. Each takes the arguments of the function that it is named after."""

    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay
        self._open_folders: dict[tuple[int, int], str] = {}

    def install(self) -> None:
        """Replace the functions for the rest of the process's life."""
        by_name: dict[str, Callable[..., Any]] = {
            **{name: partial(self._read, name) for name in _READERS},
            **{name: partial(self._change, name, True) for name in _CHANGERS},
            **{name: partial(self._change, name, False) for name in _FOR_LINKS},
            **{name: partial(self._create, name) for name in _CREATORS},
            "lstat": partial(self._read, "stat", follow_symlinks=False),
            "unlink": partial(self._remove, False),
            "remove": partial(self._remove, False),
            "rmdir": partial(self._remove, True),
            "rename": self._rename,
            "replace": self._rename,
            "link": self._link,
            "symlink": self._symlink,
            "readlink": self._readlink,
            "open": self._open,
            "open_file": self._open_file,
            "listdir": self._listdir,
            "scandir": self._scandir,
            "chdir": self._chdir,
            "getcwd": self._overlay.working_folder,
            "getcwdb": lambda: os.fsencode(self._overlay.working_folder()),
        }
        replacements = {
            vars(real)[name]: new for name, new in by_name.items() if name in vars(real)
        }
        open_code = io.open_code
        replacements[open_code] = lambda path: open_code(self._overlay.find(path).readable)
        replacements[posixpath.realpath] = partial(self._realpath, posixpath.realpath)
        _replace_everywhere({old: Diverted(old, new) for old, new in replacements.items()})

    def _find(self, path: Any, dir_fd: int | None = None, follow: bool = True) -> Place:
        if isinstance(path, int):
            path, dir_fd = ".", path
        if dir_fd is not None and not os.path.isabs(path):
            status = os.fstat(dir_fd)
            if not stat.S_ISDIR(status.st_mode):
                raise failure(errno.ENOTDIR)
            if (folder := self._open_folders.get((status.st_dev, status.st_ino))) is None:
                raise OSError(errno.EBADF, "a trial can only use folders that os.open has opened")
            path = os.path.join(folder, os.fsdecode(path))
        return self._overlay.find(path, follow)

    def _read(self, name: str, path: Any, *args: Any, dir_fd: Any = None, **options: Any) -> Any:
        if path is not None and not isinstance(path, int):
            try:
                path = self._find(path, dir_fd, options.get("follow_symlinks", True)).readable
            except OSError:
                if name == "access":
                    return False
                raise
        return vars(real)[name](path, *args, **options)

    def _realpath(self, original: Callable[..., Any], filename: Any, **options: Any) -> Any:
        """Resolve an existing path in one walk, where Python would make one for each of its names.

        Importing torch resolves the path of every loaded module.
        """
        with suppress(OSError):
            place = self._overlay.find(filename)
            if place.mode and place.is_diverted and isinstance(os.fspath(filename), str):
                return place.path
        return original(filename, **options)

    def _change(
        self, name: str, follow: bool, path: Any, *args: Any, dir_fd: Any = None, **options: Any
    ) -> None:
        if not isinstance(path, int):
            place = self._find(path, dir_fd, options.get("follow_symlinks", follow))
            path = self._overlay.writable(place)
        vars(real)[name](path, *args, **options)

    def _create(self, name: str, path: Any, *args: Any, dir_fd: Any = None, **options: Any) -> None:
        vars(real)[name](self._overlay.vacant(self._find(path, dir_fd, False)), *args, **options)

    def _remove(self, folder: bool, path: Any, *, dir_fd: Any = None) -> None:
        self._overlay.remove(self._find(path, dir_fd, False), folder)

    def _rename(
        self, src: Any, dst: Any, *, src_dir_fd: Any = None, dst_dir_fd: Any = None
    ) -> None:
        self._overlay.rename(self._find(src, src_dir_fd, False), self._find(dst, dst_dir_fd, False))

    def _link(
        self, src: Any, dst: Any, *, src_dir_fd: Any = None, dst_dir_fd: Any = None, **_: Any
    ) -> None:
        self._overlay.link(self._find(src, src_dir_fd), self._find(dst, dst_dir_fd, False))

    def _symlink(self, src: Any, dst: Any, *args: Any, dir_fd: Any = None, **options: Any) -> None:
        real.symlink(src, self._overlay.vacant(self._find(dst, dir_fd, False)), *args, **options)

    def _readlink(self, path: Any, *, dir_fd: Any = None) -> Any:
        return _typed_like(path, real.readlink(self._find(path, dir_fd, False).readable))

    def _open(self, path: Any, flags: int, mode: int = 0o777, *, dir_fd: Any = None) -> int:
        is_exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        place = self._find(path, dir_fd, follow=not (is_exclusive or flags & _NO_FOLLOW))
        if is_exclusive:
            path = self._overlay.vacant(place)
        elif flags & _WRITING:
            path = self._overlay.writable(place, keep=not flags & os.O_TRUNC)
        else:
            path = place.readable
        descriptor: int = real.open(path, flags, mode)
        if place.is_folder or not place.is_diverted:  # It may come back as a `dir_fd`.
            status = os.fstat(descriptor)
            if stat.S_ISDIR(status.st_mode):
                self._open_folders[status.st_dev, status.st_ino] = place.path
        return descriptor

    def _open_file(self, *args: Any, **options: Any) -> Any:
        """Open through an opener, so that the file's `name` is the one that the program gave."""
        opener_position = 7
        if len(args) <= opener_position and options.get("opener") is None:
            options["opener"] = partial(self._open, mode=0o666)
        return real.open_file(*args, **options)

    def _listdir(self, path: Any = None) -> list[Any]:
        path = "." if path is None else path
        return [_typed_like(path, name) for name in self._overlay.names(self._find(path))]

    def _scandir(self, path: Any = None) -> Any:
        path = "." if path is None else path
        place = self._find(path)
        entry = partial(_Entry, "" if isinstance(path, int) else os.fspath(path), place.path)
        if place.is_copied or not _leads_to(path, place.readable):
            return _Entries(entry(name) for name in self._listdir(path))
        # The system's own entries are much quicker, but a link may lead to something changed.
        found = real.scandir(path)
        return _Entries((entry(e.name) if e.is_symlink() else e for e in found), found.close)

    def _chdir(self, path: Any) -> None:
        real.chdir(folder_to_enter(self._overlay, self._find(path)))


def folder_to_enter(overlay: Overlay, place: Place) -> str:
    """Return the real folder to work in: the original if it can be, for native code to read."""
    is_in_place = place.original == place.path
    return overlay.writable(place) if place.is_folder and not is_in_place else place.readable


class _Entry:
    """An `os.DirEntry` of a folder that the program has changed."""

    def __init__(self, folder: Any, absolute_folder: str, name: Any) -> None:
        self.name = name
        self.path = os.path.join(folder, name)
        self._absolute = os.path.join(absolute_folder, os.fsdecode(name))

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._absolute, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self._absolute) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self._absolute) and (follow_symlinks or not self.is_symlink())

    def is_symlink(self) -> bool:
        return os.path.islink(self._absolute)

    def is_junction(self) -> bool:
        return False


class _Entries:
    """What `os.scandir` returns: an iterator that is also a context manager."""

    def __init__(self, entries: Iterator[Any], close: Callable[[], None] = lambda: None) -> None:
        self._entries = entries
        self.close = close

    def __iter__(self) -> "_Entries":
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    __enter__ = __iter__

    def __exit__(self, *_: object) -> None:
        self.close()


def _leads_to(path: Any, real_path: str) -> bool:
    """Tell whether the system, which knows nothing of the overlay, finds the same folder."""
    status = real.stat(real_path)
    try:
        return os.path.samestat(real.stat(path), status)
    except OSError:
        return False


def _typed_like(path: Any, name: str) -> str | bytes:
    """Answer in bytes if the program asked in bytes."""
    is_bytes = not isinstance(path, int) and isinstance(os.fspath(path), bytes)
    return os.fsencode(name) if is_bytes else name


def _replace_everywhere(replacements: dict[Any, Diverted]) -> None:
    """Replace functions in their modules, and wherever loaded modules have kept them."""
    by_id = {id(old): new for old, new in replacements.items()}
    for names in [vars(m) for m in list(sys.modules.values()) if isinstance(m, ModuleType)]:
        names.update({name: by_id[id(old)] for name, old in names.items() if id(old) in by_id})
    # Depending on Python's version, these keep them in classes and in default arguments.
    for name in {"pathlib", "glob", "tempfile"} & sys.modules.keys():
        for owner in [v for v in vars(sys.modules[name]).values() if isinstance(v, type)]:
            for attribute, value in list(vars(owner).items()):
                if new := by_id.get(id(getattr(value, "__func__", value))):
                    setattr(owner, attribute, new)
                elif isinstance(value, FunctionType) and value.__defaults__:
                    value.__defaults__ = tuple(by_id.get(id(v), v) for v in value.__defaults__)
    # `shutil` looks functions up in these sets to learn what the platform can do.
    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        able.update([replacements[old] for old in able if old in replacements])
    if os.name == "nt":  # Its quick versions of these ask the system directly.
        for name in ("exists", "lexists", "isdir", "isfile", "islink"):
            setattr(os.path, name, getattr(genericpath, name, getattr(os.path, name)))
