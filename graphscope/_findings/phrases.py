"""Words the parameters and the lines of a finding."""

from collections.abc import Iterable, Sequence
from itertools import takewhile

from graphscope._data.facts import Parameter
from graphscope._data.location import Location
from graphscope._data.words import listing, plural

_MOST_LOCATIONS = 4


def places(*locations: Location | None) -> tuple[Location, ...]:
    """Return the first few locations that are known, each once, in the order given."""
    return tuple(dict.fromkeys(filter(None, locations)))[:_MOST_LOCATIONS]


def subject(parameters: Sequence[Parameter]) -> str:
    """Name parameters in a sentence: "`fc.bias`", or "4 parameters of `encoder`"."""
    if len(parameters) == 1:
        only = parameters[0]
        return f"`{only.name}`" if only.name else only.label
    count = plural(len(parameters), "parameter")
    modules = [p.module.split(".") for p in parameters if p.module]
    if len(modules) < len(parameters):
        named = [f"`{p.name}`" for p in parameters if p.name]
        return f"{count} ({listing(named, 3)})" if len(named) == len(parameters) else count
    depth = len([*takewhile(lambda parts: len(set(parts)) == 1, zip(*modules, strict=False))])
    if depth and len({tuple(path[: depth + 1]) for path in modules}) > 3:
        depth -= 1
    owners = dict.fromkeys(f"`{'.'.join(path[: depth + 1])}`" for path in modules)
    noun = "layer " if len(owners) == 1 else "layers "
    numbered = noun * all(owner[1].isdigit() for owner in owners)
    return f"{count} of {numbered}{listing(list(owners), 3)}"


def verb(parameters: Sequence[Parameter], one: str, many: str) -> str:
    """Choose the form of a verb that agrees with `subject(parameters)`."""
    return one if len(parameters) == 1 else many


def names(parameters: Iterable[Parameter]) -> tuple[str, ...]:
    """Return what `Finding.parameters` lists for these parameters."""
    return tuple(parameter.label for parameter in parameters)


def at(location: Location | None) -> str:
    """Return " at file:line" for a sentence, or nothing if the line is unknown."""
    return f" at {location}" if location else ""
