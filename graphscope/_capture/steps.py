"""Where one step ends and the next begins, and a step's way from draft to history."""

import time
from collections import deque

import torch

from graphscope._capture.devices import accelerator_in_use, is_capturing
from graphscope._capture.dispatch import Probes
from graphscope._capture.events import Context, Probe
from graphscope._capture.graph.draft import GraphDraft
from graphscope._capture.graph.labels import NodeLabels
from graphscope._capture.graph.repeats import Repeats
from graphscope._capture.graph.walk import unobserved, walk
from graphscope._capture.history import History
from graphscope._capture.step_draft import Opening, StepDraft
from graphscope._capture.torch_private import next_sequence_nr
from graphscope._data.step import Step, with_notes

# How many steps the host may be ahead of a device before the oldest goes without its times.
MOST_PENDING = 64
# A reader gives up on a device that has finished no step for this long.
PATIENCE_SECONDS = 10.0
_LONG_STEP_NODES = 65_536

_UNFINISHED = "The device had not finished this step, so what it measures is unknown."


class Steps:
    """Opens and closes steps, and hands them to the history.

    A step that has ended stays open until the next one begins. It is then closed, and is pending
    until its update has ended and its device has caught up. Logging can begin the next step before
    the optimizer's turn, so an update ends only with the next pass, or with the first module call
    after an optimizer has stepped.
    """

    def __init__(self, context: Context, probes: Probes, history: History) -> None:
        self.labels = NodeLabels()
        self.history = history
        self.draft: StepDraft | None = None
        """The open step; None before the first and during a skipped one."""
        self.index = -1
        self.waiting = True
        """Whether the next module call, node or pass begins a step."""
        self.provisional = False
        """Whether the open step has so far only logged the last one, or built the model."""
        self.opening_from: int | None = None
        """While the open step has worked on weights alone, the number of its first node."""
        self.explicit = False
        """Whether we are inside `rec.step()`."""
        self.ran_pass = False
        self.has_stepped = False
        """Whether an optimizer has stepped since the last pass."""
        self.seeks_device = False
        """Whether the open step may yet turn out to run on an accelerator."""
        self.last_busy: float | None = None
        self.long_from = _LONG_STEP_NODES
        """The node number at which the open step is due for `drop_dead_nodes`."""
        self._context, self._probes = context, probes
        self._pending: deque[tuple[Step, StepDraft]] = deque()
        self._updating: StepDraft | None = None
        """The last step, for as long as its update may still come."""
        self._repeats = Repeats()
        self._coming_notes: list[str] = []

    @property
    def wanted(self) -> bool:
        """Whether what happens next belongs to a step that is recorded."""
        return self._context.wants(self.index + self.waiting)

    @property
    def is_between_steps(self) -> bool:
        return self.waiting or self.provisional

    @property
    def has_pending(self) -> bool:
        return bool(self._pending)

    def note(self, text: str) -> None:
        """Add a note to the open step, or else to the next that is recorded."""
        notes = draft.notes if (draft := self.draft) else self._coming_notes
        if text not in notes:
            notes.append(text)

    def begin(self, first_number: int, *, may_update: bool = False) -> None:
        """Close the open step and open the next, whose own work `confirm` will start."""
        idle = self._idle_seconds()
        with self._probes.lock:
            self.close(first_number, may_update=may_update and self._context.options.gradients)
            self.index += 1
            self.waiting, self.provisional, self.ran_pass = False, True, False
            self.long_from = first_number + _LONG_STEP_NODES
            if self.wanted:
                self.draft = self._new_draft(first_number, idle)
                self.draft.notes, self._coming_notes = self._coming_notes, []
            self._probes.send(Probe.step_began, self.draft)
        if self.last_busy is not None:  # Closing a step is our work, and no pause of theirs.
            self.last_busy = time.perf_counter() - (idle or 0)

    def confirm(self, inputs: list[torch.Tensor]) -> None:
        """Start timing the step's own work. The time since the last step counts as idle."""
        self.provisional, self.opening_from, idle = False, None, self._idle_seconds()
        if draft := self.draft:
            draft.opening = None
            draft.device = next((t.device for t in inputs if not t.is_cpu), None)
            self.seeks_device = draft.device is None and accelerator_in_use()
            draft.idle_seconds = idle
            self._probes.send(Probe.forward_began, draft)
            draft.began = time.perf_counter()

    def end_opening(self, next_number: int) -> None:
        """Note that the step turns to data, if it has so far worked on weights alone."""
        first, self.opening_from = self.opening_from, None
        if first is not None and (draft := self.draft) and not draft.passes:
            draft.opening = Opening(range(first, next_number), time.perf_counter() - draft.began)
            self._probes.send(Probe.opening_ended, draft)

    def finish_update(self) -> None:
        """Take the last step's weights as final. That work counts for no time of the open step."""
        if self._updating:
            began = time.perf_counter()
            with self._probes.lock, unobserved():
                self._end_update()
                self.publish(keep=MOST_PENDING)
            if self.draft:
                self.draft.began += time.perf_counter() - began

    def discount_preparation(self) -> None:
        """Take back the first step's start, as the model or its optimizer is still being built."""
        if self.index == 0 and not (self.waiting or self.explicit or self.ran_pass):
            self.provisional = True

    def discount_logging(self) -> None:
        """Take back a step's start if an optimizer comes before it has run a module or a pass."""
        draft = self.draft
        if draft and not (self.waiting or self.explicit or self.ran_pass or draft.called_modules):
            self.provisional = True

    def start_afresh(self) -> None:
        """Forget what has run before the first pass."""
        self.labels, self.provisional = NodeLabels(), not self.waiting
        self._coming_notes.clear()
        if self.draft:
            self.draft = self._new_draft(next_sequence_nr(), None)

    def begin_explicit(self) -> None:
        if self.waiting:
            self.begin(next_sequence_nr())
        elif self.draft:  # What ran since the last block, such as validation, is no step.
            self.draft = self._new_draft(self.draft.first_number, None)
        self.explicit = True
        if self.draft:
            self.draft.deliberate = True
        self.finish_update()
        self.confirm([])

    def end(self) -> None:
        self.waiting, self.explicit, self.provisional = True, False, False
        self._probes.send(Probe.step_ended, self.index)
        self.last_busy = time.perf_counter()

    def close(self, next_number: int, *, is_last: bool = False, may_update: bool = False) -> None:
        """Close the open step. If its update may still come, it waits for `finish_update`."""
        with unobserved():
            self._end_update()
            if draft := self.draft:
                if draft.passes or self._add_live_graphs(draft):
                    step, self._updating = self._bare(draft), draft
                    if not may_update:
                        self._end_update()
                    self._probes.send(Probe.step_closed, draft, is_last)
                    self._pending.append((step, draft))
                self.draft = None
                draft.graph, draft.results = GraphDraft(self._context.names), []
                self.labels.turn(next_number)
            self.publish(keep=MOST_PENDING)

    def publish(self, *, keep: int) -> None:
        """Finish the steps that their devices have finished, and all but `keep` of the rest."""
        while self._pending:
            step, draft = self._pending[0]
            if draft is self._updating:
                return
            if not (done := draft.marks.reached) and len(self._pending) <= keep:
                return
            step = self._described(step, draft, done)
            self.history.add(step)
            self._pending.popleft()
            self._probes.send(Probe.step_finished, step, draft)
            if done:
                draft.marks.release()

    def wait(self) -> None:
        """Wait until the devices are done. It polls, as a blocking wait cannot be given up."""
        with self._probes.lock:
            drafts = [draft for _, draft in self._pending] + [*filter(None, [self.draft])]
        for draft in drafts:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not draft.marks.reached:
                if is_capturing() or time.monotonic() > deadline:
                    return
                time.sleep(0.001)

    def so_far(self) -> list[Step]:
        """Return the kept and pending steps, and the open one if it has run a pass."""
        with unobserved():
            steps = self.history.steps
            newest = steps[-1].index if steps else -1
            pending = [pair for pair in self._pending if pair[0].index > newest]
            steps += [self._described(step, draft, draft.marks.reached) for step, draft in pending]
            draft = self.draft
            is_new = draft and draft.passes and not (steps and steps[-1].index == draft.index)
            return [*steps, self.open_step(draft)] if draft and is_new else steps

    def open_step(self, draft: StepDraft) -> Step:
        with unobserved():
            return self._described(self._bare(draft), draft, draft.marks.reached)

    def drop_dead_nodes(self, draft: StepDraft, next_number: int) -> None:
        """Forget the nodes that torch has freed. Inference can make them without ending a step."""
        with self._probes.lock, unobserved():
            draft.results = [result for result in draft.results if result() is not None]
            alive = walk(draft.live_histories()).numbers
            self.labels.keep_only(alive, next_number)
            self.long_from = next_number + _LONG_STEP_NODES + 4 * len(alive)
            self._probes.send(Probe.step_is_long, draft)

    def _end_update(self) -> None:
        if draft := self._updating:
            self._updating = None
            self._probes.send(Probe.update_ended, draft)

    def _bare(self, draft: StepDraft) -> Step:
        """Return the step with its graph, before the probes add to it."""
        self._context.names.settle()
        graph, shared = draft.graph, self.history.shared
        structure = self._repeats.structure(graph.reading(), lambda: shared(graph.structure()))
        return draft.step(self._context.lines.sources, structure)

    def _described(self, step: Step, draft: StepDraft, device_is_done: bool) -> Step:
        step = self._probes.revise(Probe.describe, step, draft, device_is_done)
        return step if device_is_done else with_notes(step, _UNFINISHED)

    def _idle_seconds(self) -> float | None:
        return None if self.last_busy is None else time.perf_counter() - self.last_busy

    def _new_draft(self, first_number: int, idle_seconds: float | None) -> StepDraft:
        options = self._context.options
        return StepDraft(
            index=self.index,
            graph=GraphDraft(self._context.names, with_arguments=options.ops),
            began=time.perf_counter(),
            first_number=first_number,
            idle_seconds=idle_seconds,
            watched=options.forward,
        )

    def _add_live_graphs(self, draft: StepDraft) -> bool:
        """Give a step without backward the graphs that are still alive, and say if it is a step.

        Arithmetic on the last step's loss is none.
        """
        graph = walk(draft.live_histories())
        if draft.index and not draft.called_modules and not draft.deliberate:
            earlier = (graph.numbers >= 0) & (graph.numbers < draft.first_number)
            if earlier.any() or not graph.nodes:
                return False
        if draft.results and not graph.nodes:
            draft.notes.append(
                "No backward ran and the graph was freed before the step ended. "
                "To see it, keep the output in a variable."
            )
        elif not draft.watched:
            draft.notes.append("No backward ran, and forward=False sees nothing else.")
        draft.graph.add(graph, self.labels)
        return True
