"""What a report calls two sides that the user has not named."""

import os
from pathlib import Path


def own_names(a: object, b: object) -> tuple[str, str]:
    """Name two files or functions after themselves, or "A" and "B" if that does not part them."""
    if isinstance(a, str | os.PathLike) and isinstance(b, str | os.PathLike):
        first, second = telling_parts(a, b)
    else:
        first, second = _own_name(a), _own_name(b)
    return (first, second) if first and second and first != second else ("A", "B")


def telling_parts(*paths: str | os.PathLike[str], whole: bool = True) -> list[str]:
    """Name two paths by the last part in which they differ; if `whole`, with all that follows."""
    old, new = (Path(path).parts for path in paths)
    for back, (a, b) in enumerate(zip(old[::-1], new[::-1], strict=False), 1):
        if a != b:
            return [str(Path(*parts[-back:])) for parts in (old, new)] if whole else [a, b]
    return [*map(str, paths)]


def _own_name(source: object) -> str:
    if isinstance(source, str | os.PathLike):
        return Path(source).name
    name = str(getattr(source, "__name__", ""))
    return name if name.isidentifier() else ""  # A lambda's is not.
