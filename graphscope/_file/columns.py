"""Builds the tables of a step from what a file holds, with the checks that make them safe to index.

Each function takes the keys of an entry, and raises `ValueError` if they do not fit together.
"""

from collections.abc import Iterable, Mapping, Sized
from typing import Any

import numpy as np

from graphscope._data.column import Column, Floats, Rows
from graphscope._data.memory import Memory
from graphscope._data.nodes import MEASURES, Measures, Nodes, Region
from graphscope._data.parameters import ListedParameter, ParameterColumns
from graphscope._data.structure import LABELS, Edges, Structure
from graphscope._data.values import PROJECTIONS, TOTALS, Values
from graphscope._file.codecs import within


def structure(rows: int, op: Column[str], edges: Edges, **labels: Column[Any]) -> Structure:
    """Build a graph of `rows` nodes."""
    _require("a graph does not have the nodes that it states", len(op) == rows)
    ends = edges.source, edges.target, edges.slot, edges.output
    _require(
        "the edges do not fit their graph",
        _have(len(edges), ends)
        and all(within(column, 2**31) for column in ends)
        and _lead_forward(edges.source, edges.target, rows),
    )
    return Structure.of(op, edges, **_of_length(rows, labels))


def nodes(
    structure: Structure, regions: Mapping[int, Region] | None = None, **measures: Floats
) -> Nodes:
    """Build a graph with its measures, and with the compiled regions inside some of its nodes."""
    count = len(structure)
    sizes = (column for name, column in measures.items() if name.endswith("bytes"))
    _require("a size is infinite", not any(np.isinf(column).any() for column in sizes))
    for row, inside in (regions or {}).items():
        rows = range(len(inside.operations))
        _require(
            "a compiled region does not fit its graph",
            0 <= row < count
            and all(len(pair) == 2 and pair[1] in rows for pair in inside.inputs)
            and all(output in rows for output in inside.outputs),
        )
    return Nodes(structure, Measures.of(count, **_of_length(count, measures)), regions or {})


def parameters(listed: tuple[ListedParameter, ...], **measures: Floats) -> ParameterColumns:
    """Build a list of parameters with their measures."""
    return ParameterColumns.of(listed, **_of_length(len(listed), measures))


def values(first: int, sums: Floats, source: Any, target: Any, **columns: Any) -> Values:
    """Build the sums of a step's tensors."""
    table = sums.reshape(-1, TOTALS + PROJECTIONS)
    _require(
        "the values do not fit their step",
        len(source) == len(target) and _lead_forward(source - first, target, len(table)),
    )
    columns.setdefault("placement", Column.filled(None, len(table)))  # Older files have none.
    return Values(
        first, sums=table, source=source, target=target, **_of_length(len(table), columns)
    )


def memory(**parts: Any) -> Memory:
    """Build the memory of one device."""
    found = Memory(**parts)
    blocks, saves, count = found.blocks, found.saves, len(found.blocks)
    rows = [row for call in found.calls for row in (*call.arguments, *call.enclosed)]
    _require(
        "the parts of a step's memory do not fit together",
        _have(count, (column for column in vars(blocks).values() if column is not None))
        and _have(len(saves.block), vars(saves).values())
        and ((blocks.size >= 0) & (blocks.made <= blocks.freed)).all()
        and within(saves.block + 1, count + 1)
        and all(within(each, count) for each in (np.array(rows), *(n.rows for n in found.needless)))
        and all(call.path in found.modules and call.began < call.ended for call in found.calls)
        and (found.batch_size or 0) >= 0
        and found.phases
        and np.isfinite([start.seconds for start in found.phases]).all(),
    )
    return found


def is_whole(value: Nodes) -> bool:
    """Return whether every column has every row. An interrupt can catch a step half made."""
    labels = (getattr(value.structure, name) for name in LABELS)
    measures = (getattr(value.measures, name) for name in MEASURES)
    return _have(len(value), (*labels, *measures)) and within(
        value.structure.edges.target, len(value)
    )


def _of_length(rows: int, columns: dict[str, Any]) -> dict[str, Any]:
    """Check that columns have so many rows, and fill those that were stored as one value."""
    for name, column in columns.items():
        if isinstance(column, Column) and column.codes is None:
            columns[name] = Column.filled(column.values[0], rows)
    _require("a column does not fit its table", _have(rows, columns.values()))
    return columns


def _lead_forward(source: Rows, target: Rows, rows: int) -> bool:
    """Return whether edges are sorted by their targets, and lead from earlier rows to later."""
    return within(target, rows) and bool((source < target).all() & (np.diff(target) >= 0).all())


def _have(rows: int, columns: Iterable[Sized]) -> bool:
    return all(len(column) == rows for column in columns)


def _require(problem: str, holds: object) -> None:
    if not holds:
        raise ValueError(problem)
