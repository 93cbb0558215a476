"""The format's document: a `Recording`, with each object stored as the fields of its class.

This file lists the exceptions. Add fields to the classes freely, with a default that older files
then take, but never rename one or change its meaning.
"""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any, get_args, get_type_hints

import numpy as np

from graphscope._data.blocks import Owner
from graphscope._data.checkpoints import Checkpointable
from graphscope._data.column import Floats
from graphscope._data.facts import Fact, Parameter, fact_classes
from graphscope._data.finding import Finding
from graphscope._data.location import Location
from graphscope._data.memory import Memory
from graphscope._data.nodes import MEASURES, Nodes, Region
from graphscope._data.parameters import PARAMETER_MEASURES, ListedParameter, ParameterColumns
from graphscope._data.recording import DroppedSteps, Recording
from graphscope._data.step import Step
from graphscope._data.structure import LABELS, Structure
from graphscope._data.training import Mask
from graphscope._data.values import Values
from graphscope._file import columns
from graphscope._file.codecs import (
    ABSENT,
    CODECS,
    Codec,
    Json,
    Tables,
    column,
    derived,
    expect,
    many,
    plain,
    record,
    shared,
)

# What many objects refer to is stored once, in the document's list of that name.
_SHARED = {
    Parameter: "parameters",
    Region: "regions",
    Owner: "owners",
    tuple[ListedParameter, ...]: "parameter_lists",
    Mapping[str, Checkpointable]: "called_modules",
    Mapping[str, Mapping[int, str]]: "sources",
}
CODECS.update({kind: shared(name, derived(kind)) for kind, name in _SHARED.items()})

_LINE = {"file": str, "line": int, "source": str | None, "cell": str | None}
_CALLERS = shared("stacks", many(shared("frames", record(Location, _LINE))))
CODECS[Location] = shared("locations", record(Location, _LINE | {"callers": _CALLERS}))

# A set of parameters can be far wider than the numbers that JSON readers take.
CODECS[Mask] = shared("masks", plain(hex, lambda text: int(text, 16), str))
CODECS[str | int] = plain(lambda value: value, lambda value: value, str, int)

# Ops always have codes, so that a file cannot claim rows that it does not hold.
_STRUCTURE = get_type_hints(Structure) | {"rows": int}
for _name in LABELS[1:]:
    _label = _CALLERS if _name == "callers" else get_args(_STRUCTURE[_name])[0]
    _STRUCTURE[_name] = column(_label, is_terse=True)
CODECS[Structure] = shared("structures", record(columns.structure, _STRUCTURE, rows=len))

# A measure of which nothing is known is left out.
_FLOATS = CODECS[Floats]
_MEASURE = _FLOATS._replace(write=lambda x, t: ABSENT if np.isnan(x).all() else _FLOATS.write(x, t))
CODECS[Nodes] = record(
    columns.nodes,
    {"structure": Structure, "regions": Mapping[int, Region], **dict.fromkeys(MEASURES, _MEASURE)},
    **{name: attrgetter(f"measures.{name}") for name in MEASURES},
)
CODECS[ParameterColumns] = record(
    columns.parameters,
    get_type_hints(ParameterColumns) | dict.fromkeys(PARAMETER_MEASURES, _MEASURE),
)
CODECS[Values] = record(columns.values, get_type_hints(Values) | {"role": column(str)})
CODECS[Memory] = record(columns.memory, get_type_hints(Memory))

_FACTS = {kind.__name__: many(kind) for kind in fact_classes()}


def _write_facts(facts: tuple[Fact, ...], tables: Tables) -> Json:
    """List the facts under the names of their classes."""
    groups: dict[str, list[Fact]] = {}
    for fact in facts:
        groups.setdefault(type(fact).__name__, []).append(fact)
    return {name: _FACTS[name].write(group, tables) for name, group in groups.items()}


def _read_facts(groups: Json, tables: Tables) -> list[Any]:
    """Read the facts, passing over classes that this release does not have."""
    known = [name for name in expect(groups, dict) if name in _FACTS]
    return [fact for name in known for fact in _FACTS[name].read(groups[name], tables)]


RECORDING = record(
    Recording,
    {
        "environment": Mapping[str, str | int],
        "incomplete": str | None,
        "findings": many(Finding),
        "ignored": many(Finding),
        "dropped": many(DroppedSteps),
        "steps": many(Step),
        "lost": many(str),
        "facts": Codec(_write_facts, _read_facts),
    },
)
