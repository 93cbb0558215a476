"""The .gscope format, which docs/files.md describes. It holds no pickle and no tensor values."""

import os
from pathlib import Path
from typing import cast

from graphscope._data.recording import Recording
from graphscope._file import container
from graphscope._file.codecs import Tables
from graphscope._file.schema import RECORDING

__all__ = ["load", "save"]


def load(path: str | os.PathLike[str]) -> Recording:
    """Read one .gscope file. `gs.load`, which also reads a whole job, lists the errors."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f'load() takes a path such as "run.gscope", not {type(path).__name__}')
    with container.opened(Path(path).expanduser()) as (document, arrays):
        return cast(Recording, RECORDING.read(document, Tables(document, arrays)))


def save(recording: Recording, path: Path) -> None:
    """Write a recording as a .gscope file."""
    tables = Tables({}, [])
    document = RECORDING.write(recording, tables)
    container.write(path, document | tables.entries, tables.arrays)
