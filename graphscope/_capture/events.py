"""What a probe is, the events that it can ask for, and what they carry."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from types import CodeType
from typing import Any, ClassVar, Literal, NamedTuple
from weakref import WeakSet

import numpy as np
from torch import Tensor, nn
from torch.amp import GradScaler
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from graphscope._capture.graph.labels import NodeLabels
from graphscope._capture.graph.names import ModuleName, Names
from graphscope._capture.graph.source_lines import SourceLines
from graphscope._capture.graph.walk import Walk
from graphscope._capture.internal_errors import Guard
from graphscope._capture.progress import Batch, Epoch, Progress
from graphscope._capture.step_draft import StepDraft
from graphscope._capture.tensors import Tensors
from graphscope._capture.torch_functions import Function
from graphscope._capture.torch_private import AutogradNode
from graphscope._data.column import Rows
from graphscope._data.curves import OddLoss
from graphscope._data.facts import Fact
from graphscope._data.location import Location
from graphscope._data.options import Options
from graphscope._data.step import Step

Gradients = Sequence[Tensor | None]
Region = Literal["function", "script", "module"]
"""Code whose single calls may be out of sight: a custom Function, TorchScript, or a module that
is compiled or on a fast path."""


@dataclass(slots=True)
class Call:
    """A call of a torch function, or of a region. From `result` on, it is filled afterwards."""

    function: Function
    """For a custom Function or a module, its class."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: list[Tensor]
    location: Location | None
    labels: NodeLabels
    """Those of the calling thread: `labels.module` is the module that makes the call."""
    outer_location: Location | None
    first_number: int
    region: Region | None
    in_backward: bool
    draft: StepDraft | None
    is_leftover: bool = False
    """It comes between steps and works on the last step's results, as logging does."""
    versions: Sequence[int] = ()
    result: object = None
    outputs: Sequence[Tensor] = ()
    written: Sequence[Tensor] = ()
    """The inputs that it changed in place."""
    number: int | None = None
    """The sequence number of the first node that it made, if it made any."""


@dataclass(slots=True)
class ModuleCall:
    module: nn.Module
    name: ModuleName
    """A part without parameters that no module holds has the name of its caller."""
    caller: ModuleName | None
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    location: Location | None
    """While torch calls are not followed, only an outermost call has one."""
    labels: NodeLabels
    in_backward: bool
    draft: StepDraft | None
    result: object = None


class Backward(NamedTuple):
    """A call of backward that fills gradients."""

    step: int
    location: Location | None
    call: Hashable
    """Equal for calls from the same line by way of the same callers."""


@dataclass
class Pass:
    """A run of the autograd engine. It holds nodes and tensors, so no probe may keep it."""

    roots: tuple[Any, ...]
    arguments: dict[str, Any]
    """The engine's other arguments: "gradients", "keep_graph", "create_graph", "inputs"."""
    graph: Walk
    rows: Rows
    """The row of each node of `graph` in the step."""
    first_row: int
    """The rows from this one on are new with this pass."""
    fresh_from: int
    """The nodes from this number on have not been through a pass before."""
    draft: StepDraft
    location: Location | None
    outer: Pass | None
    """The pass that runs this one, as for a reentrant checkpoint."""
    is_captured: bool
    """It goes into a CUDA graph, so the device must be left alone."""
    is_compiled: bool
    """Compiled autograd runs it, so nodes must get no hooks."""
    context: ExitStack = field(default_factory=ExitStack)
    """It is closed when the engine returns."""
    results: Gradients = ()
    """What `autograd.grad` returns."""
    error: BaseException | None = None

    @property
    def trains(self) -> bool:
        """Whether it fills `.grad`, unlike `autograd.grad`."""
        return bool(self.arguments.get("accumulate_grad", True))

    @property
    def keeps_graph(self) -> bool:
        return bool(self.arguments.get("keep_graph"))

    def row_numbered(self, number: int) -> int | None:
        """Return the row of the node with this sequence number, if the pass goes through it."""
        return next(iter(self.rows[self.graph.numbers == number].tolist()), None)

    @cached_property
    def row_of(self) -> dict[AutogradNode, int]:
        return dict(zip(self.graph.nodes, self.rows.tolist(), strict=True))

    @cached_property
    def leaves(self) -> dict[int, Tensor]:
        """By position in `graph`."""
        nodes, positions = self.graph.nodes, np.flatnonzero(self.graph.numbers < 0).tolist()
        found = ((position, getattr(nodes[position], "variable", None)) for position in positions)
        return {position: leaf for position, leaf in found if leaf is not None}


@dataclass(frozen=True)
class Context:
    """What a probe may read and ask for."""

    options: Options
    names: Names
    lines: SourceLines
    labels_here: Callable[[], NodeLabels | None]
    """Those of the calling thread, if it is watched."""
    keep_step: Callable[[int], None]
    """Keeps the step of this index whole, with the one before it, however long the run."""
    guard: Callable[[Probe], Guard]
    """For a probe's own hooks on nodes: an error inside it costs only that probe."""
    loop: Progress
    wants: Callable[[int], bool]
    """Whether the step of this index is recorded. It answers for the open step and the next."""
    deepen: Callable[..., None]
    """In a trial or under an overhead budget, has the next few iterations recorded."""
    send: Callable[..., None]
    """Sends an event to all probes."""
    tensors: Tensors = field(default_factory=Tensors, kw_only=True)
    """Where a probe keeps what it knows about live tensors and storages."""
    watched_optimizers: WeakSet[Optimizer] = field(default_factory=WeakSet)
    """A probe adds those whose calls it needs. Those of any other go unseen, for speed."""


class Stage(IntEnum):
    """The order in which probes are sent each event. Within a stage it must not matter."""

    TIMING = 0
    """Clocks come first, so that they do not measure the other probes."""
    LABELLING = 1
    """These complete the graph's lines and names, which later probes read."""
    OBSERVING = 2
    SUMMING_UP = 3
    """These read what the others have added to a step."""
    PROFILING = 4
    """The profiler's ranges lie closest around the program's own work."""


class Probe:
    """Observes one thing. It overrides the events that it needs, and is sent only those.

    It reads what an event carries, and changes none of it. Its place in the list of probes does not
    matter: it comes in its `stage`, and after those that it `needs`. One that raises is dropped,
    together with those that need it. What it keeps for one step belongs in `draft.of(SomeClass)`.
    """

    gives: ClassVar[str] = "what a probe collects"
    """What the recording lacks without it."""
    needs: ClassVar[tuple[type[Probe], ...]] = ()
    """The probes that it is handed, after the context, when it is made."""
    stage: ClassVar[Stage] = Stage.OBSERVING
    functions: ClassVar[frozenset[Function] | None] = None
    """If given, `after_call` is sent only for these."""
    sees_data: ClassVar[bool] = False
    """Whether it needs the calls on plain data too. `hooks/plain_data.py` says which those are."""

    def __init__(self, context: Context) -> None:
        self.context = context

    @staticmethod
    def is_wanted(options: Options) -> bool:
        return True

    # The recording

    def resume(self) -> None:
        """Watching starts, or goes on after a pause."""

    def pause(self) -> None:
        """Watching stops, perhaps for good. Undo whatever was switched on."""

    def finish(self) -> None:
        """The last step is closed. Let go of every reference to a tensor, even a weak one."""

    def facts(self) -> Iterable[Fact]:
        """All that it has seen so far. This may be asked at any time, also after `finish`."""
        return ()

    # The loop. These events come in skipped steps too.

    def epoch_began(self, epoch: Epoch) -> None:
        """The program asks a DataLoader for an iterator, which does not exist yet."""

    def batch_loaded(self, epoch: Epoch, batch: Batch) -> None: ...

    def epoch_ended(self, epoch: Epoch) -> None:
        """The loader has run out, or the program has let go of its iterator."""

    def evaluation_began(self) -> None:
        """The program turns out to be evaluating, which may show only after its first batch."""

    def backward_called(self, backward: Backward, roots: Sequence[object]) -> None: ...

    def optimizer_called(self, optimizer: Optimizer) -> None:
        """Unlike `before_update`, it comes also where an overhead budget leaves a step out."""

    def odd_loss(self, odd: OddLoss) -> None:
        """A loss has turned out to be a spike, or not finite."""

    def iteration_ended(self, index: int) -> None:
        """It may come as late as the next iteration's backward."""

    def experiment_began(self) -> None:
        """The program is held up while a trial tries something on it."""

    def experiment_ended(self) -> None: ...

    def iterations_merged(self) -> None:
        """What seemed to be several iterations was the first one, accumulating its gradients."""

    def calls_unseen(self) -> None:
        """Calls stop being followed in the middle of a step, as in a long evaluation."""

    # Steps

    def step_began(self, draft: StepDraft | None) -> None:
        """The draft is None for a step that is skipped."""

    def forward_began(self, draft: StepDraft) -> None:
        """The step's own work starts. It comes again if the work so far was only preparation."""

    def opening_ended(self, draft: StepDraft) -> None:
        """The step turns from its `Opening` to data. If that was logging, its work starts here."""

    def step_ended(self, index: int) -> None:
        """Its last pass is over. It stays open for its update, until the next step begins."""

    def step_is_long(self, draft: StepDraft) -> None:
        """The step has made many nodes, and may never end. Drop what is dead."""

    def update_ended(self, draft: StepDraft) -> None:
        """The step's weights are final. It comes just before `step_closed`, or else after it.

        Logging between backward and the optimizer makes nodes, and so closes the step early. A
        step that no optimizer follows gets this only when the next pass begins.
        """

    def step_closed(self, draft: StepDraft, is_last: bool) -> None:
        """Nothing more will be added to it. A device may still be working on it."""

    def describe(self, step: Step, draft: StepDraft, device_is_done: bool) -> Step:
        """Add what was measured. It can come several times for a step, even while that is open."""
        return step

    def step_finished(self, step: Step, draft: StepDraft) -> None:
        """It is complete, and part of the recording."""

    def complete(self, step: Step) -> Step:
        """Add what is known only after `finish` to a step that was kept."""
        return step

    # The forward pass

    def before_module(self, call: ModuleCall) -> None: ...

    def after_module(self, call: ModuleCall) -> None: ...

    def before_call(self, call: Call) -> None: ...

    def before_region(self, call: Call) -> None:
        """It comes before `before_call`, for a region."""

    def compiled_call_began(self, code: CodeType) -> None:
        """A function that was given to torch.compile, or a module's `forward`, is about to run."""

    def region_began(self, node: AutogradNode) -> None:
        """A region of torch.compile has made its node, and is about to run."""

    def after_call(self, call: Call) -> None:
        """It comes also when the call raised, with no outputs."""

    def after_write(self, call: Call) -> None:
        """It comes before `after_call`, for a call that changed an input."""

    def leaf_made(self, leaf: Tensor, data: object, by: str, in_forward: bool) -> None:
        """`by` is "nn.Parameter" or "Variable"."""

    def state_taken(self, tensor: Tensor, alias: Tensor, location: Location | None) -> None:
        """`state_dict()` has detached a tensor. This comes instead of the call's own events."""

    def inference_mode_entered(self) -> None: ...

    def loss_scaled(self, scaler: GradScaler) -> None: ...

    def mode_set(self, module: nn.Module) -> None:
        """`train()` or `eval()` has returned. It is not sent for the children."""

    def gradient_tapped(self) -> None:
        """The program has asked to see some tensor's gradient, by a hook or `retain_grad`."""

    # Backward

    def before_pass(self, run: Pass) -> None: ...

    def watches_backward(self) -> bool:
        """Say whether it must be sent the calls that are made inside the coming pass."""
        return False

    def engine_resumed(self, run: Pass) -> None:
        """The engine starts, or goes on after work of ours or a nested pass."""

    def engine_paused(self, run: Pass) -> None: ...

    def gradient(self, run: Pass, position: int, received: Gradients, passed_on: Gradients) -> None:
        """A node has run, or a leaf is about to take its gradient. It may come on any thread."""

    def after_pass(self, run: Pass) -> None: ...

    # Updates

    def optimizer_built(self, optimizer: Optimizer) -> None: ...

    def gradients_clipped(self, parameters: Sequence[Tensor], limit: object) -> None:
        """`clip_grad_norm_` has run."""

    def rate_scheduled(self, scheduler: LRScheduler) -> None:
        """A scheduler has stepped. This and the next three come in skipped steps too."""

    def state_loaded(self, owner: object, result: object) -> None:
        """`load_state_dict` of a module, an optimizer or a scaler has returned this result."""

    def scaler_built(self, scaler: GradScaler) -> None: ...

    def scaler_stepped(self, scaler: GradScaler, optimizer: Optimizer) -> None:
        """`scaler.step` has returned, whether or not it stepped the optimizer."""

    def before_update(self, optimizer: Optimizer) -> None:
        """This and `after_update` come in skipped steps too."""

    def after_update(self, optimizer: Optimizer) -> None: ...

    def update_failed(self, error: Exception) -> None:
        """A torch call of an optimizer's has raised."""

    # Jobs of many processes. These come in skipped steps too, and on any thread.

    def collective_began(
        self, kind: str, group: Any, given: Sequence[Tensor], written: Sequence[Tensor]
    ) -> None:
        """Python is about to call a process group. Its writes will raise no tensor's version."""

    def collective_returned(self, group: Any) -> None:
        """The call has returned or raised. Its work may still be under way."""

    def wrapper_built(self, wrapper: nn.parallel.DistributedDataParallel) -> None: ...

    # Other tools

    def before_profiler(self) -> None:
        """Someone is about to start torch's profiler."""

    def thread_changed(self) -> None:
        """The recording has moved to the calling thread, before its first pass."""

    def before_swap(self) -> None:
        """`swap_tensors` is about to refuse any tensor that is weakly referenced."""
