"""A graph as text for a repository: one node a line, with no files, lines or times.

    fc.bias = AccumulateGrad() -> float32 [8]
    fc.weight = AccumulateGrad() -> float32 [8, 4]
    fc/T = TBackward0(fc.weight) -> float32 [4, 8]
    fc/Addmm = AddmmBackward0(fc.bias, _, fc/T) -> float32 [2, 8]

Nodes are named by module and op, not numbered, so an edit rewrites only the lines around it.
"""

import re
from collections import Counter
from collections.abc import Iterator
from urllib.parse import quote, unquote

from graphscope._data.module_paths import owner
from graphscope._data.ops import bare_name
from graphscope._data.step import Step
from graphscope._data.structure import Shapes, Structure
from graphscope._data.words import UNKNOWN
from graphscope._interop.listed_nodes import Input, ListedNode, step_of

HEADER = "# graphscope snapshot, format 1"
_LEGEND = (
    "# name = op(inputs) -> dtype and shapes. `_` is an input that needs no gradient.\n"
    "# Written by `pytest --graphscope-update`."
)
_MODEL = "(model)"
_NO_GRADIENT = "_"
_NEEDS_ESCAPE = re.compile(r"[^\w.\-\[\]]|\A_\Z")
_SHAPE = r"\[(?:-?\d+(?:, -?\d+)*)?\]|\?"
_LINE = re.compile(
    r"(?P<name>\S+) = (?P<op>[^\s(]+)\((?P<inputs>.*?)\) -> (?P<dtype>\S+)"
    rf"(?P<shapes>(?: (?:{_SHAPE}))*)(?: with (?P<arguments>.+))?"
)


def write_snapshot(step: Step) -> str:
    """Return a step's graph as the text of a snapshot."""
    structure = step.nodes.structure
    names = _names(structure)
    lines = [HEADER, _LEGEND]
    for row, inputs in enumerate(_inputs(structure, names)):
        output = " ".join([structure.dtype[row] or UNKNOWN, *_shapes(structure.shapes[row])])
        line = f"{names[row]} = {_escaped(structure.op[row])}({', '.join(inputs)}) -> {output}"
        if arguments := structure.arguments[row]:
            line += f" with {arguments}"
        lines.append(line)
    return "\n".join(lines) + "\n"


def read_snapshot(text: str) -> Step:
    """Read a snapshot back into a step. Other text raises ValueError, with its line."""
    lines = [line.strip() for line in text.split("\n")]
    if HEADER not in lines:
        raise ValueError(f"it lacks the line `{HEADER}`, so it is damaged or from a newer release")
    rows: dict[str, int] = {}
    nodes: list[ListedNode] = []
    for number, line in enumerate(lines, 1):
        if not line or line.startswith("#"):
            continue
        if not (parts := _LINE.fullmatch(line)) or parts["name"] in rows:
            raise ValueError(f"line {number} does not describe a new node: {line[:60]!r}")
        try:
            nodes.append(_node(parts, rows))
        except KeyError as name:
            raise ValueError(f"line {number} uses {name}, which no earlier line names") from None
        rows[parts["name"]] = len(rows)
    return step_of(nodes)


def _names(structure: Structure) -> list[str]:
    """Name each node by its parameter, or else as `module/Op`. A repeated name ends in `#2`."""
    uses: Counter[str] = Counter()
    names = []
    columns = (structure.op.tolist(), structure.module.tolist(), structure.parameter.tolist())
    for op, module, parameter in zip(*columns, strict=True):
        if parameter:
            name = _escaped(parameter)
        else:
            place = "" if module is None else _escaped(module) or _MODEL
            name = f"{place}/{_escaped(bare_name(op))}"
        uses[name] += 1
        names.append(name if uses[name] == 1 else f"{name}#{uses[name]}")
    return names


def _inputs(structure: Structure, names: list[str]) -> list[list[str]]:
    inputs: list[list[str]] = [[] for _ in names]
    edges = structure.edges
    columns = (edges.source, edges.target, edges.slot, edges.output)
    for source, target, slot, output in zip(*(c.tolist() for c in columns), strict=True):
        inputs[target] += [_NO_GRADIENT] * (slot - len(inputs[target]))
        inputs[target].append(f"{names[source]}:{output}" if output else names[source])
    return inputs


def _shapes(shapes: Shapes | None) -> list[str]:
    return [UNKNOWN if shape is None else str(list(shape)) for shape in shapes or ()]


def _escaped(name: str) -> str:
    """Spell each character of a name that means something here as in a URL."""
    return _NEEDS_ESCAPE.sub(lambda match: quote(match[0], safe="").replace("_", "%5F"), name)


def _node(parts: re.Match[str], rows: dict[str, int]) -> ListedNode:
    place, is_op, _ = parts["name"].partition("#")[0].partition("/")
    parameter = None if is_op else unquote(place)
    return ListedNode(
        op=unquote(parts["op"]),
        inputs=list(_read_inputs(parts["inputs"], rows)),
        module={"": None, _MODEL: ""}.get(place, unquote(place)) if is_op else owner(parameter),
        parameter=parameter,
        shapes=tuple(map(_read_shape, re.findall(_SHAPE, parts["shapes"]))) or None,
        dtype=None if parts["dtype"] == UNKNOWN else parts["dtype"],
        arguments=parts["arguments"],
    )


def _read_inputs(text: str, rows: dict[str, int]) -> Iterator[Input]:
    for slot, item in enumerate(text.split(", ") if text else ()):
        if numbered := re.fullmatch(r"(.+):([0-9]{1,9})", item):
            yield Input(rows[numbered[1]], slot, int(numbered[2]))
        elif item != _NO_GRADIENT:
            yield Input(rows[item], slot)


def _read_shape(text: str) -> tuple[int, ...] | None:
    return None if text == UNKNOWN else tuple(map(int, re.findall(r"-?\d+", text)))
