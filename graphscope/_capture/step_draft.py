"""A step while it is being recorded, and its conversion to plain data."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch

from graphscope._capture import torch_private
from graphscope._capture.devices import Marks
from graphscope._capture.graph.draft import GraphDraft
from graphscope._capture.torch_private import AutogradNode, TensorRef
from graphscope._data.nodes import Measures, Nodes
from graphscope._data.ops import COMPILED, LEAF, OPAQUE
from graphscope._data.step import Step
from graphscope._data.structure import Structure
from graphscope._data.time import PhaseTime

T = TypeVar("T")


class _Result(TensorRef):
    __slots__ = ("version",)
    version: int


@dataclass
class Opening:
    """The work on weights alone with which a step has begun.

    It may prepare them for the forward pass, or only log their norms, and the loop may pause after
    it. Backward tells which: it goes through no node that was made for logging.
    """

    nodes: range
    """The sequence numbers of the nodes that it made."""
    seconds: float
    """From its start to the first work on data."""
    was_logging: bool = False


@dataclass
class StepDraft:
    index: int
    graph: GraphDraft
    began: float
    first_number: int
    """The sequence number of the first node made in this step."""
    marks: Marks = field(default_factory=Marks)
    idle_seconds: float | None = None
    watched: bool = True
    """Whether the forward pass was being watched."""
    deliberate: bool = False
    """Whether the user marked it out with `rec.step()`."""
    called_modules: bool = False
    opening: Opening | None = None
    passes: int = 0
    iteration: int | None = None
    phases: tuple[PhaseTime, ...] = ()
    forward_seconds: float | None = None
    pass_seconds: float = 0.0
    """Host time inside its passes so far, our own work included."""
    device: torch.device | None = None
    """The device of its first work, and later that of its latest pass's roots."""
    error: str | None = None
    results: list[_Result] = field(default_factory=list)
    """What each call that made a node returned."""
    notes: list[str] = field(default_factory=list)
    kept: dict[type, Any] = field(default_factory=dict)

    def of(self, kind: type[T]) -> T:
        """Return this step's one instance of a class, in which a probe keeps its data."""
        if kind not in self.kept:
            self.kept[kind] = kind()
        return self.kept[kind]  # type: ignore[no-any-return]

    @property
    def opened_with_logging(self) -> bool:
        return self.opening is not None and self.opening.was_logging

    def discount_opening(self, reached: np.ndarray) -> None:
        """Count the opening as part of the pause, if backward reaches none of its nodes."""
        if (opening := self.opening) is None:
            return
        if not ((reached >= opening.nodes.start) & (reached < opening.nodes.stop)).any():
            opening.was_logging = True
            self.began += opening.seconds
            if self.idle_seconds is not None:
                self.idle_seconds += opening.seconds

    def add_results(self, tensors: Iterable[torch.Tensor]) -> None:
        for tensor in tensors:
            self.results.append(result := _Result(tensor))
            result.version = tensor._version if tensor.requires_grad else 0

    def live_histories(self) -> list[AutogradNode]:
        """Return the nodes of the results that are still alive."""
        alive = [(tensor, ref.version) for ref in self.results if (tensor := ref()) is not None]
        return [node for pair in alive if (node := torch_private.history(*pair)) is not None]

    def step(self, sources: dict[str, dict[int, str]], structure: Structure) -> Step:
        """Return the step as plain data, before the probes add to it."""
        activations, parameters = self.graph.saved.columns()
        measures = Measures.of(
            len(structure), saved_bytes=activations, saved_parameter_bytes=parameters
        )
        nodes = Nodes(structure, measures)
        return Step(
            nodes=nodes,
            index=self.index,
            passes=self.passes,
            iteration=self.iteration,
            phases=self.phases,
            forward_seconds=self.forward_seconds,
            idle_seconds=self.idle_seconds,
            device=str(self.device or "cpu"),
            error=self.error,
            notes=tuple(dict.fromkeys([*self.notes, *self._blind_spots(nodes)])),
            sources=sources,
            tied_names=self.graph.tied_names(),
        )

    def _blind_spots(self, nodes: Nodes) -> Iterator[str]:
        labels = nodes.structure
        if set(labels.op.values) - {LEAF} and not any(labels.location.values):
            yield (
                "The forward pass ran outside the recording, so nodes have no lines or modules. "
                "To get them, move it inside `with gs.record(model):`."
                if self.watched
                else "Nodes have no lines or modules. To get them, record with forward=True."
            )
        if self.graph.unnamed and not self.graph.parameters:
            yield "Parameters have no names. To get them, pass the model: `gs.record(model)`."
        if self.graph.saved.checkpointed:
            yield "What checkpointed regions keep, such as their inputs, is not counted."
        if lacking := torch_private.missing():
            yield f"This version of torch does not show: {', '.join(lacking)}."
        elif np.isnan(nodes.measures.saved_bytes).any():
            yield (
                "Some saved tensors are hidden by hooks, torch.func, C++ code or a write into a "
                "view, and are not counted."
            )
        for op in (OPAQUE.keys() - {COMPILED}) & set(labels.op.values):
            yield f"Each {op} is a whole {OPAQUE[op]} region: its time is known, its nodes are not."
