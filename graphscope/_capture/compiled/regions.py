"""The inside of each compiled region: its operations, what they save, and what they cut off."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from types import CodeType, FrameType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
import torch
from torch import nn

from graphscope._capture import torch_private
from graphscope._capture.compiled import saved, traced
from graphscope._capture.compiled.inside import InnerCut, InsideRegions
from graphscope._capture.compiled.traced import Traced, TracedModule
from graphscope._capture.events import Context, Pass, Probe, Stage
from graphscope._capture.graph.names import ModuleName
from graphscope._capture.graph.node_facts import dtype_name, plain_shape
from graphscope._capture.graph.saved_tensors import PARAMETER_STORAGES, saved_values
from graphscope._capture.graph.source_lines import local_variable
from graphscope._capture.graph.walk import root_nodes
from graphscope._capture.step_draft import StepDraft
from graphscope._capture.torch_private import AutogradNode, TensorRef
from graphscope._data.column import Column
from graphscope._data.location import Location
from graphscope._data.nodes import Measures, Nodes, Region
from graphscope._data.ops import COMPILED, LEAF
from graphscope._data.step import Step, with_notes
from graphscope._data.structure import Edges, SavedTensor, Structure, line_columns

_CALL = "graphscope_call"
_MOST_PLACINGS = 1024
_MOST_USES = 16_384
# What reading a private name raises on a torch that has changed it.
CHANGED = (AttributeError, KeyError, IndexError, TypeError, ValueError)
_NO_SAVED = (
    "This version of torch does not show which lines a compiled region's saved tensors are from."
)
_UNCHECKED = (
    "Inside torch.compile regions, parameters that get no gradient were looked for. Constant terms "
    "of the loss, slow operations and the origins of NaNs were not checked there. "
    "A region's time is known only as a whole."
)

_Saved = tuple[tuple[int, SavedTensor, int], ...] | None
"""For each tensor: the row that made it, what it is, and its bytes."""


@dataclass(eq=False)
class _Placed:
    """A traced graph as it runs in one place: on these modules, and called from this line."""

    graph: Traced
    module: ModuleName | None
    caller: Location | None
    """The line that called its function. The function's own line would be that of some break."""
    modules: list[ModuleName | None]
    types: dict[ModuleName, str]
    locations: list[Location | None]
    is_new: bool = True
    latest: tuple[object, Region] | None = None


@dataclass(eq=False)
class _Compiled:
    """A traced graph, the places where it ran, and the rows that make what it saves."""

    graph: Traced
    placings: dict[object, _Placed] = field(default_factory=dict)
    makers: list[int | None] | None = None


@dataclass
class _Call:
    """One call of a region. It is kept on the region's node, and holds no tensor."""

    compiled: _Compiled
    placed: _Placed
    inputs: WeakSet[torch.UntypedStorage]
    cut_leaves: list[list[TensorRef]]
    """For each cut. Torch may detach such an input, and the pass then cannot reach them."""


class _Found(dict[int, tuple[_Placed, _Saved]]):
    """The regions of a step, by row."""


class CompiledRegions(Probe):
    gives = "the insides of compiled regions"
    stage = Stage.LABELLING

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._graphs: WeakKeyDictionary[Any, _Compiled] = WeakKeyDictionary()
        self._uses: deque[tuple[TensorRef, Location | None]] = deque(maxlen=_MOST_USES)

    def region_began(self, node: AutogradNode) -> None:
        with suppress(*CHANGED):  # The step then says that the region's nodes are not known.
            graph, frame = running_graph()
            tensors = _inputs(frame)
            inputs = [t for t in tensors if _has_storage(t)]
            weights = {_storage(t) for t in inputs if isinstance(t, nn.Parameter)}
            setattr(node, PARAMETER_STORAGES, weights)
            if graph not in self._graphs:
                self._graphs[graph] = _Compiled(traced.read(graph))
            compiled = self._graphs[graph]
            placed = self._placed(compiled, frame)
            if placed.is_new and len(tensors) == compiled.graph.input_count:
                placed.is_new = False
                self._uses += (
                    (TensorRef(tensors[number]), placed.locations[row])
                    for number, row in compiled.graph.readers
                    if isinstance(tensors[number], nn.Parameter)
                )
            storages = WeakSet(t.untyped_storage() for t in inputs)
            cut = [_leaves_behind(tensors[n] for n in cut.inputs) for cut in compiled.graph.cuts]
            setattr(node, _CALL, _Call(compiled, placed, storages, cut))

    def before_pass(self, run: Pass) -> None:
        if not self._graphs:
            return
        inside = run.draft.kept[InsideRegions] = InsideRegions()
        run.context.callback(run.draft.kept.pop, InsideRegions, None)
        inside.uses = [(t, line) for used, line in self._uses if (t := used()) is not None]
        self._uses.clear()
        calls = {
            position: call
            for position, node in enumerate(run.graph.nodes)
            if type(node).__name__ == COMPILED and (call := getattr(node, _CALL, None))
        }
        for position, call in calls.items():
            if (row := int(run.rows[position])) >= run.first_row:
                held = self._saved(run.graph.nodes[position], call, run.draft)
                run.draft.of(_Found)[row] = call.placed, held
                graph = run.draft.graph
                graph.modules[row] = call.placed.module or graph.modules[row]
                graph.locations[row] = call.placed.caller or graph.locations[row]
        if any(call.placed.graph.idle_inputs for call in calls.values()):
            _find_idle_leaves(run, calls)
            _find_cuts(run, calls.values())

    def describe(self, step: Step, draft: StepDraft, device_is_done: bool) -> Step:
        found = draft.kept.get(_Found, {})
        if regions := {row: _region(*entry) for row, entry in found.items()}:
            step = with_notes(replace(step, nodes=replace(step.nodes, regions=regions)), _UNCHECKED)
        ops = step.nodes.structure.op
        if COMPILED in ops.values and ops.where(COMPILED.__eq__).sum() > len(regions):
            why = (
                "the forward pass was not watched"
                if not (draft.watched and any(step.nodes.structure.location.values))
                else "this version of torch does not show them"
                if draft.passes
                else "no backward ran"
            )
            step = with_notes(
                step,
                f"The operations inside a torch.compile region are not known, since {why}. "
                "Findings were not checked there.",
            )
        return step

    def _placed(self, compiled: _Compiled, frame: FrameType) -> _Placed:
        """Name a graph's modules and lines for this call. One graph serves a whole class."""
        while not is_rewritten(frame.f_code):
            frame = frame.f_back  # type: ignore[assignment]
        graph, lines = compiled.graph, self.context.lines
        roots = {
            (scope, name): self._name(
                local_variable(frame, name) if scope == "L" else frame.f_globals.get(name)
            )
            for scope, name in graph.variables
        }
        own, outer = self._name(_running_module(frame)), lines.of(_caller(frame))
        key = (*roots.values(), own, outer and outer.stack)
        if key not in compiled.placings:
            if len(compiled.placings) >= _MOST_PLACINGS:
                compiled.placings.clear()
            traced_modules = {module for op in graph.operations for module in op.modules}
            names = {module: self._found(module, roots) for module in traced_modules}
            for name in filter(None, (own, *names.values())):
                name.called = True
            compiled.placings[key] = _Placed(
                graph,
                own,
                outer,
                [
                    next(filter(None, map(names.get, op.modules[::-1])), own)
                    for op in graph.operations
                ],
                {name: module.type for module, name in names.items() if name}
                | ({own: own.type} if own else {}),
                [lines.traced(op.frames, outer) for op in graph.operations],
            )
        return compiled.placings[key]

    def _name(self, module: object) -> ModuleName | None:
        labels = self.context.labels_here()
        if not issubclass(type(module), nn.Module):
            return None
        return self.context.names.module(module, labels.module if labels else None)  # type: ignore[arg-type]

    def _found(
        self, module: TracedModule, roots: dict[tuple[str, str], ModuleName | None]
    ) -> ModuleName | None:
        """Return the name of a traced module, going by the variables of the running call."""
        root = roots.get(module.variable) if module.variable else None
        part = root.module() if root else None
        for attribute in filter(None, module.path.split(".")):
            part = None if part is None else dict(torch_private.own_children(part)).get(attribute)
        if part is not None:
            return self.context.names.module(part, root)
        known = self.context.names.by_id(module.id)
        return known if known and known.type == module.type else None

    def _saved(self, node: AutogradNode, call: _Call, draft: StepDraft) -> _Saved:
        """List the results that a region holds for backward, or return None if torch hides them."""
        compiled, found, seen = call.compiled, [], set(map(id, call.inputs))
        try:
            if compiled.makers is None:
                compiled.makers = saved.makers(node._forward_cls, compiled.graph)
        except CHANGED:
            draft.notes.append(_NO_SAVED)
            return None
        for row, (_, tensor) in zip(compiled.makers, saved_values(node), strict=False):
            if row is not None and _has_storage(tensor) and _storage(tensor) not in seen:
                seen.add(_storage(tensor))
                what = SavedTensor("result", plain_shape(tensor.shape), dtype_name(tensor.dtype))
                found.append((row, what, tensor.untyped_storage().nbytes()))
        return tuple(found)


def entering(
    node: AutogradNode,
) -> tuple[list[torch.Tensor], ModuleName | None, list[Location | None]] | None:
    """During `region_began`, return the region's inputs, its module and its operations' lines."""
    if (call := getattr(node, _CALL, None)) is None or not call.placed.locations:
        return None
    return _inputs(running_graph()[1]), call.placed.module, call.placed.locations


def _inputs(frame: FrameType) -> list[torch.Tensor]:
    return [value for value in local_variable(frame, "args") if isinstance(value, torch.Tensor)]


def running_graph() -> tuple[Any, FrameType]:
    """Return the graph of the region being entered, and the frame that was given its inputs."""
    frame: Any = sys._getframe(1)
    while frame.f_code.co_name != "_fn" or "eval_frame" not in frame.f_code.co_filename:
        frame = frame.f_back
    # AOTAutograd hands on a few bound methods of Dynamo's graph, and so keeps it alive.
    return local_variable(frame, "fn").zero_grad.__self__, frame


def is_rewritten(code: CodeType) -> bool:
    """Say whether this is Dynamo's version of a function, which calls a graph or has a break."""
    return "__compiled_fn" in (names := " ".join(code.co_names)) or "__resume_at" in names


def _running_module(frame: FrameType | None) -> nn.Module | None:
    while frame is not None and frame.f_code is not nn.Module._call_impl.__code__:
        frame = frame.f_back
    return frame and local_variable(frame, "self")


def _caller(frame: FrameType) -> FrameType | None:
    """Return the frame that called a function, past the parts of it that ran before breaks."""
    while frame.f_back and frame.f_code.co_name.startswith("torch_dynamo_resume_in_"):
        frame = frame.f_back
    return frame.f_back


def _has_storage(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and torch_private.is_plain(value)


def _storage(tensor: torch.Tensor) -> int:
    return id(tensor.untyped_storage())


def _find_idle_leaves(run: Pass, calls: dict[int, _Call]) -> None:
    """Note the leaves that no gradient reaches, though a region has an edge to each input."""
    nodes, edges = run.graph.nodes, run.graph.edges
    idle = {
        (position, slot)
        for position, call in calls.items()
        if len(nodes[position].next_functions) == call.placed.graph.input_count
        for slot in call.placed.graph.idle_inputs
    }
    reached = set(map(nodes.index, root_nodes(run.roots)))
    # Edges are sorted by target, and a source stands before its target.
    for source, target, slot in np.c_[edges.source, edges.target, edges.slot][::-1].tolist():
        if target in reached and (target, slot) not in idle:
            reached.add(source)
    run.draft.of(InsideRegions).idle_leaves = run.leaves.keys() - reached


def _find_cuts(run: Pass, calls: Iterable[_Call]) -> None:
    """Note each cut inside a region that leaves some leaves without any gradient."""
    inside = run.draft.of(InsideRegions)
    reached = {
        id(leaf) for position, leaf in run.leaves.items() if position not in inside.idle_leaves
    }
    for call in calls:
        for cut, behind in zip(call.placed.graph.cuts, call.cut_leaves, strict=True):
            if lost := [t for leaf in behind if (t := leaf()) is not None and id(t) not in reached]:
                op, line = call.placed.graph.operations[cut.row].op, call.placed.locations[cut.row]
                inside.cuts.append(InnerCut(cut.way, op, line, lost))


def _leaves_behind(tensors: Iterable[torch.Tensor]) -> list[TensorRef]:
    """List the leaves that some tensors were computed from."""
    live = [(tensor, torch_private.history(tensor)) for tensor in tensors if tensor.requires_grad]
    pending: list[AutogradNode] = [node for _, node in live if node]
    leaves = [
        tensor if torch_private.is_leaf(tensor) else torch_private.base_of(tensor)
        for tensor, node in live
        if not node
    ]
    seen = set(pending)
    while pending:
        node = pending.pop()
        if type(node).__name__ == LEAF:
            leaves.append(node.variable)
        new = {source for source, _ in node.next_functions if source} - seen
        seen |= new
        pending += new
    return list(map(TensorRef, leaves))


def _region(placed: _Placed, held: _Saved) -> Region:
    """Describe a region for a step. Steps that repeat share one description."""
    paths = {name: name.path for name in (placed.module, *placed.types) if name}
    key = tuple(paths.values()), held
    if placed.latest is None or placed.latest[0] != key:
        graph = placed.graph
        placed.latest = key, Region(
            operations=_operations(placed, [paths[n] if n else None for n in placed.modules], held),
            inputs=graph.readers,
            outputs=tuple(row for row in dict.fromkeys(graph.outputs) if row >= 0),
            module_types={paths[name]: kind for name, kind in placed.types.items()},
        )  # fmt: skip
    return placed.latest[1]


def _operations(placed: _Placed, modules: list[str | None], held: _Saved) -> Nodes:
    """Turn a region's operations into nodes, each with the tensors of its own that are saved."""
    operations = placed.graph.operations
    tensors: list[tuple[SavedTensor, ...]] = [()] * len(operations)
    saved_bytes = np.full(len(operations), np.nan if held is None else 0, float)
    for row, tensor, count in held or ():
        tensors[row] += (tensor,)
        saved_bytes[row] += count
    wires = [
        (source, row, slot, 0)
        for row, operation in enumerate(operations)
        for slot, source in enumerate(operation.inputs)
        if source >= 0
    ]
    labels: dict[str, Any] = {
        name: Column.of([getattr(operation, name) for operation in operations])
        for name in ("op", "shapes", "dtype", "arguments")
    }
    structure = Structure.of(
        edges=Edges(*np.array(wires, np.int32).reshape(-1, 4).T),
        module=Column.of(modules),
        saved=Column.of(tensors),
        **labels | line_columns(placed.locations),
    )
    return Nodes(structure, Measures.of(len(operations), saved_bytes=saved_bytes))
