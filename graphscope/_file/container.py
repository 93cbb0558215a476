"""The outside of a .gscope file: a zip archive of a version, a JSON document and raw arrays."""

import json
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from graphscope._data.words import size
from graphscope._file.atomic import replacing

VERSION = 1
"""Raised only when an older reader would misread a file. A new field leaves it as it is."""

MOST_NODES = 100_000_000
MOST_DOCUMENT_BYTES = 1_000_000_000
MOST_ARRAY_BYTES = 32_000_000_000

_MARK, _DOCUMENT, _ARRAYS = "graphscope-version", "recording.json", "arrays.bin"
# The first member's name stands at a fixed place, so a file is known even without its end.
_ZIP, _NAME_AT = b"PK\x03\x04", 30
# What zipfile, zlib and json raise on bytes that make no sense. A bad offset gives the OSError.
_DAMAGE = (BadZipFile, zlib.error, EOFError, OSError, OverflowError, RuntimeError, ValueError)


class Refused(ValueError):
    """A file that may be sound, but that this release does not read or write."""


def write(path: Path, document: dict[str, Any], arrays: Sequence[bytes]) -> None:
    """Write the archive, unless it would be too large to load."""
    sizes = [len(array) for array in arrays]
    text = json.dumps(document | {"arrays": sizes}, separators=(",", ":"), allow_nan=False)
    if len(text) > MOST_DOCUMENT_BYTES or sum(sizes) > MOST_ARRAY_BYTES:
        raise Refused(f"cannot save {path}: it would be too large to load; record fewer steps")
    # Level 1: times are noise to a compressor, and labels shrink well at any level.
    with replacing(path) as file, ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(_MARK, f"{VERSION}\n", ZIP_STORED)
        archive.writestr(_DOCUMENT, text)
        with archive.open(_ARRAYS, "w", force_zip64=True) as member:
            for array in arrays:
                member.write(array)


@contextmanager
def opened(path: Path) -> Iterator[tuple[dict[str, Any], list[bytes]]]:
    """Give a file's document and arrays. A `ValueError` in the block is reported as damage too."""
    if path.is_dir():
        raise IsADirectoryError(f"cannot load {path}: it is a folder; give a .gscope file in it")
    if not path.exists():
        raise FileNotFoundError(f"cannot load {path}: there is no such file")
    with path.open("rb") as file:
        try:
            yield _contents(file)
        except Refused as refusal:
            raise ValueError(f"cannot load {path}: {refusal}") from None
        except _DAMAGE as error:
            raise ValueError(
                f"cannot load {path}: the file is damaged ({error}); copy or record it again"
            ) from None


def _contents(file: BinaryIO) -> tuple[dict[str, Any], list[bytes]]:
    """Unpack the document and the arrays, checking each limit before what it guards."""
    with _archive(file) as archive:
        _check_version(_whole(archive, _member(archive, _MARK, 100)))
        described = _member(archive, _DOCUMENT, MOST_DOCUMENT_BYTES)
        packed = _member(archive, _ARRAYS, MOST_ARRAY_BYTES)
        document = json.loads(_whole(archive, described))
        sizes = document.get("arrays") if isinstance(document, dict) else None
        if not isinstance(sizes, list) or not all(type(n) is int and n >= 0 for n in sizes):
            raise ValueError("it does not list its arrays")
        _check_nodes(document.get("structures"))
        if sum(sizes) != packed.file_size:
            raise ValueError("its arrays do not have the size that it states")
        with archive.open(packed) as member:
            arrays = [member.read(count) for count in sizes]
        if list(map(len, arrays)) != sizes:
            raise ValueError("its arrays end early")
        return document, arrays


def _archive(file: BinaryIO) -> ZipFile:
    """Open the zip archive, or say what else the file is."""
    head = file.read(_NAME_AT + len(_MARK))
    if not head:
        raise Refused("the file is empty; copy or record it again")
    ours = _ZIP.startswith(head[:4]) and _MARK.encode().startswith(head[_NAME_AT:])
    try:
        archive = ZipFile(file)
    except BadZipFile:
        if ours:
            raise Refused(
                "the file is cut off (truncated) or damaged at its end; copy or record it again"
            ) from None
    else:
        if ours or _MARK in archive.namelist():
            return archive
    raise Refused(
        f"it is not a graphscope recording{_guess(head)}. "
        'Recordings come from rec.save("run.gscope") and from `graphscope run`'
    )


def _guess(head: bytes) -> str:
    if head.startswith((_ZIP, b"\x80")):
        return " (it may be a checkpoint, a pickle or another archive)"
    if head.startswith(b"version https://git-lfs"):
        return " (it is a Git LFS pointer: run `git lfs pull`)"
    return " (JSON is an export, and is not read back)" if head.startswith(b"{") else ""


def _member(archive: ZipFile, name: str, most_bytes: int) -> ZipInfo:
    if name not in archive.namelist():
        raise ValueError(f"it lacks {name}")
    member = archive.getinfo(name)
    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise ValueError(f"{name} is neither stored nor deflated")
    if member.file_size > most_bytes:
        raise Refused(
            f"it is too large: {name} unpacks to {size(member.file_size)}, "
            f"and the limit is {size(most_bytes)}"
        )
    return member


def _whole(archive: ZipFile, member: ZipInfo) -> bytes:
    with archive.open(member) as stream:
        return stream.read(member.file_size)  # Without a count, zipfile unpacks past the size.


def _check_version(mark: bytes) -> None:
    if not re.fullmatch(rb"[1-9]\d*\s*", mark):
        raise ValueError("it states no version")
    if int(mark) > VERSION:
        raise Refused(
            f"it is from a newer graphscope (format version {int(mark)}, and this release reads "
            f"up to version {VERSION}); upgrade graphscope to open it"
        )


def _check_nodes(structures: object) -> None:
    for structure in structures if isinstance(structures, list) else ():
        rows = structure.get("rows") if isinstance(structure, dict) else None
        if isinstance(rows, int) and rows > MOST_NODES:
            raise Refused(
                f"it is too large: a graph has {rows:,} nodes, and the limit is {MOST_NODES:,}"
            )
