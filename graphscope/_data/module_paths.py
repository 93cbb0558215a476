"""The dotted paths of modules, such as "h.7.mlp". The model itself is ""."""

import re
from collections.abc import Iterable, Iterator
from itertools import takewhile

NUMBER = re.compile(r"\d+")
_WRAPPER = re.compile(r"\b_orig_mod\b(\.)?")


def lineage(path: str) -> Iterator[str]:
    """A module's path and then those of its parents: "h.7", "h" and ""."""
    while path:
        yield path
        path = path.rpartition(".")[0]
    yield ""


def owner(parameter: str | None) -> str | None:
    """The path of the module that holds a parameter."""
    return None if parameter is None else parameter.rpartition(".")[0]


def common_module(paths: Iterable[str | None]) -> str | None:
    """The innermost module that holds all of these, leaving aside what is in no module."""
    parts = [path.split(".") for path in paths if path is not None]
    shared = takewhile(lambda names: len(set(names)) == 1, zip(*parts, strict=False))
    return ".".join(names[0] for names in shared) if parts else None


def as_written(path: str) -> str:
    """A path without torch.compile's wrapper: "h.7" for "_orig_mod.h.7".

    The module that the wrapper holds has no name but the wrapper's, and is "h.7.(compiled)".
    """
    return _WRAPPER.sub(lambda found: "" if found[1] else "(compiled)", path)


def unnumbered(path: str) -> str:
    """A key that is the same for all repeats of a block: "layer#.#.mlp"."""
    return NUMBER.sub("#", path)


def with_wildcards(path: str) -> str:
    """For a reader, with only the positions in lists left out: "h.*.fc1" for "h.7.fc1"."""
    return ".".join("*" if part.isdigit() else part for part in path.split("."))
