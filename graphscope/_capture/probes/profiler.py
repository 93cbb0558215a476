"""Runs torch's profiler over the recorded steps, for the probes that read its events.

The profiler sees inside TorchScript and changes nothing about what runs. It holds every event until
it stops, and logs allocations even while switched off, so it is stopped over skipped steps. Without
`ops=True` it logs nothing but allocations.
"""

import os
import warnings
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

import torch
from torch.optim import Optimizer

from graphscope._capture import torch_private
from graphscope._capture.devices import is_capturing
from graphscope._capture.events import Call, Context, ModuleCall, Pass, Probe, Stage
from graphscope._capture.step_draft import StepDraft
from graphscope._capture.torch_functions import tensors_in
from graphscope._data.options import Options

PREFIX = "graphscope::"
END_OF_STEP = f"{PREFIX}end "
"""With the step's index."""
_STOP = f"{PREFIX}stop"

MOST_STEPS = 100
_MOST_RANGES = 1_000_000

_USERS_PROFILER = (
    "your own profiler was running, and its trace is left intact. Record outside it instead"
)
_TOO_LONG = f"ops=True covers the first {MOST_STEPS} steps, or {_MOST_RANGES:,} calls, only"
_UNSUPPORTED = "this version of torch lacks parts of the profiler"
_OPEN_RANGE = "a `record_function` range spans steps, so the profiler could not be started again"
_OTHER_THREAD = "the profiler can only see the thread that imported torch"
_INTERRUPTED = "the profiler had to stop during this step"
# Of this many readings of the clock the tightest counts, since any one may be interrupted.
_CLOCK_MARKS = 3


class ClockMark(NamedTuple):
    """A free of our own, which ties the profiler's clock to `perf_counter`.

    The profiler tells the time of day. Python's clock for that is too coarse on Windows.
    """

    address: int
    before: float
    after: float


class Profiler(Probe):
    """Starts and stops torch's profiler, and hands each finished profile to its `readers`."""

    gives = "what the profiler sees"
    stage = Stage.PROFILING

    @staticmethod
    def is_wanted(options: Options) -> bool:
        return options.ops or options.memory

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.readers: list[Callable[[Any], None]] = []
        """Each is shown every finished profile, and must not keep it."""
        self.collecting = False
        """Whether it is logging operations."""
        self.is_running = self.is_handing_over = False
        self.clock_marks: list[ClockMark] = []
        """The last events of the profile that has just finished, with `memory=True`."""
        self._sees_operations = context.options.ops
        self._profile: Any = None
        self._left_behind: Any = None
        self._over_because: str | None = None if torch_private.profiler_range else _UNSUPPORTED
        self._show_log_warnings: Callable[[], None] = lambda: None
        self._next_step = self._steps = self._ranges = 0
        self._is_whole = True
        """Whether it has run since the open step began."""
        self._in_step = self._in_update = self._has_just_ended = False
        self._holds_tensors = False
        """Until it stops, it keeps alive what operations under `vmap` or `grad` were given."""
        self._process = os.getpid()

    @property
    def why_missing(self) -> str:
        return self._over_because or _INTERRUPTED

    @property
    def sees_kernels(self) -> bool:
        return self.collecting and self._profile.use_device == "cuda"

    def open(self, name: str) -> Any:
        """Open a named range, for the caller to close with `__exit__`."""
        assert torch_private.profiler_range is not None
        self._ranges += 1
        scope = torch_private.profiler_range(name)
        scope.__enter__()
        return scope

    def mark(self, name: str) -> None:
        if self.collecting:
            self.open(name).__exit__(None, None, None)

    def hand_over(self) -> None:
        """Show the readers what it has so far, and go on without a gap."""
        if self._profile is not None and not is_capturing():
            was_collecting, self.is_handing_over = self.collecting, True
            try:
                self._stop()
            finally:
                self.is_handing_over = False
            self._switch(True)
            self._switch(was_collecting)

    def rest(self) -> None:
        """Stop until the next step."""
        self._stop()

    def resume(self) -> None:
        self._switch(self.context.wants(self._next_step))

    def pause(self) -> None:
        """Stop logging, but leave it running: the step may yet end, and a fork must not stop it."""
        if os.getpid() == self._process:
            self._switch(False)
        else:
            self.is_running = False

    def thread_changed(self) -> None:
        """Give the profile up. Only the thread that started it can stop it, as `finish` does."""
        if self._profile is not None:
            self._left_behind, self._profile, self.collecting = self._profile, None, False
        self.is_running = False
        self._over_because = _OTHER_THREAD

    def finish(self) -> None:
        self._profile = self._profile or self._left_behind
        self._stop(because=_INTERRUPTED)

    def step_began(self, draft: StepDraft | None) -> None:
        self._in_step = self._is_whole = True
        if draft is None:
            self._stop()
        else:
            self._switch(True)

    def before_call(self, call: Call) -> None:
        if self._ranges > _MOST_RANGES:
            self._stop(because=_TOO_LONG)
        elif call.labels.module is None and call.outer_location is None:
            self._let_go()
            if not self._in_step:
                self._follow_to_cuda()
        self._note_transformed(call.inputs)

    def before_module(self, call: ModuleCall) -> None:
        if call.caller is None:
            self._let_go()

    def before_pass(self, run: Pass) -> None:
        self._has_just_ended = False
        self._note_transformed(tensors_in(run.arguments.get("gradients")))

    def before_update(self, optimizer: Optimizer) -> None:
        self._in_update = True

    def after_update(self, optimizer: Optimizer) -> None:
        self._in_update = False

    def step_ended(self, index: int) -> None:
        is_seen = self._sees_operations and self._profile is not None and self._is_whole
        if is_seen and self.context.wants(index):
            was_collecting = self.collecting
            self._switch(True)
            self.mark(f"{END_OF_STEP}{index}")
            self._switch(was_collecting)
            self._steps += 1
        self._next_step, self._in_step, self._has_just_ended = index + 1, False, True
        if self._steps >= MOST_STEPS:
            self._stop(because=_TOO_LONG)
        self._switch(self.context.wants(index + 1))

    def before_profiler(self) -> None:
        if self._profile is not None:
            self._stop(because=_USERS_PROFILER)

    def before_swap(self) -> None:
        """Stop, since the profiler refers weakly to every tensor that an operation took."""
        if self._sees_operations:
            self._stop()

    def _note_transformed(self, tensors: list[torch.Tensor]) -> None:
        if self.collecting and not self._holds_tensors:
            self._holds_tensors = any(map(torch_private.is_transformed, tensors))

    def _let_go(self) -> None:
        """Restart a profiler that holds tensors, before the next step and outside any optimizer."""
        if self._has_just_ended and not self._in_update:
            self._has_just_ended = False
            if self._holds_tensors:
                self.hand_over()
                self._is_whole = True

    def _follow_to_cuda(self) -> None:
        """Restart to see kernels once the program has started CUDA, which we must not do for it."""
        if self.collecting and not self.sees_kernels and torch.cuda.is_initialized():
            self.hand_over()

    def _switch(self, on: bool) -> None:
        if self._profile is None:
            if on and self._over_because is None and not is_capturing():
                self._start()
        elif self._sees_operations and on != self.collecting:
            self._profile.toggle_collection_dynamic(on, [torch.profiler.ProfilerActivity.CPU])
            self.collecting = on

    def _start(self) -> None:
        """Start the profiler quietly, unless the user's own is running."""
        if torch_private.profiler_is_on():
            self._over_because = _USERS_PROFILER
            return
        quiet = "KINETO_LOG_LEVEL" not in os.environ
        if quiet:  # Kineto reads this once, and otherwise prints a line at each start and stop.
            os.environ["KINETO_LOG_LEVEL"] = "6"
        self._show_log_warnings = torch_private.hide_log_warnings()
        try:
            profile: Any = torch_private.AllocationProfile()
            if self._sees_operations:
                device = "cuda" if torch.cuda.is_initialized() else None
                profile = torch.autograd.profiler.profile(
                    use_kineto=True, record_shapes=True, profile_memory=True, use_device=device
                )
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._profile = profile.__enter__()
            self.is_running, self.collecting = True, self._sees_operations
        except RuntimeError:  # Some versions refuse while another profiler is warming up.
            self._show_log_warnings()
            self._over_because = _USERS_PROFILER
        finally:
            if quiet:
                del os.environ["KINETO_LOG_LEVEL"]

    def _stop(self, because: str | None = None) -> None:
        """Stop, for good if a reason is given. After seeing kernels, this waits for the device."""
        self._over_because = self._over_because or because
        if self._profile is None or is_capturing():
            return
        self._switch(True)
        self.mark(_STOP)
        if self.context.options.memory:
            self.clock_marks = _mark_clock()
        profile, self._profile, self.collecting = self._profile, None, False
        self.is_running, self._holds_tensors, self._is_whole = False, False, not self._in_step
        profile.__exit__(None, None, None)
        self._show_log_warnings()
        # A range that is opened under one profiler and closed under the next can crash torch.
        roots = torch_private.profiler_events(profile) if self._sees_operations else None
        if roots is not None and all(root.name != _STOP for root in roots):
            self._over_because = self._over_because or _OPEN_RANGE
        for read in self.readers:
            read(profile)


def _mark_clock() -> list[ClockMark]:
    marks = []
    with torch_private.without_dispatch():
        storages = [torch.UntypedStorage(1, device="cpu") for _ in range(_CLOCK_MARKS)]
        while storages:
            address, before = storages[-1].data_ptr(), perf_counter()
            del storages[-1]
            marks.append(ClockMark(address, before, perf_counter()))
    return marks
