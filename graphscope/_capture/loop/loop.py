"""Recognises iterations, phases and evaluations in what a program does."""

from collections.abc import Callable, Hashable

from graphscope._capture.events import Probe
from graphscope._capture.loop.timeline import Timeline
from graphscope._capture.progress import Epoch, Progress
from graphscope._data.time import Phase

# After more backward passes than this, the program has trained by hand before its optimizer's turn.
MOST_ACCUMULATED = 256


class Loop:
    """The one definition of a run's shape. It needs no torch call or module to be watched.

    An iteration ends once there has been an update and the loop comes round: it loads a batch, or
    repeats a backward call or an optimizer's step. Without an optimizer, each backward counts as
    an update. One that was built before the recording shows itself only at its first step.

    An evaluation is a stretch in which the model runs and nothing learns, after a call of `eval()`
    or over a loader's batches. Where that is clear only at its end, its time is moved then.
    """

    def __init__(self, progress: Progress, timeline: Timeline, send: Callable[..., None]) -> None:
        self.progress, self.timeline = progress, timeline
        self.sees_modules = True
        """Whether `module_called` is being told. If not, the model is assumed to be running."""
        self.has_optimizer = False
        self.has_trained = False
        """Whether there has been a backward pass or an update."""
        self.after_evaluation: Callable[[], None] = lambda: None
        """Called as each evaluation ends."""
        self._send = send
        self._seen: set[Hashable] = set()
        """The backward calls and optimizers of the current iteration."""
        self._has_worked = False
        """Whether one of them has ended."""
        self._is_updated = self._fills_gradients = False
        self._began: float | None = None
        self._ended_seconds = 0.0
        """What the iterations that have ended took in all."""
        self.trained_until = 0.0
        """When the latest backward pass or update ended."""
        self._in_backward = False
        self._updating: list[Hashable] = []
        """The optimizers whose steps are running, since one may wrap another."""
        self._unused: dict[Epoch, float] = {}
        """The epochs that have loaded since the last training, and since when."""
        self._eval_since: float | None = None
        """When `eval()` was called, unless the model has trained or been switched back since."""
        self._model_ran = self._built_graph = self._eval_in_forward = False
        self._evaluating_since: float | None = None
        self._evaluates_with_graph = self._was_evaluated = False
        self._evaluated_seconds = 0.0

    # Loaders

    def loading_began(self, epoch: Epoch | None) -> None:
        """A loader is asked for a batch, or for an iterator."""
        if self._is_updated:
            self._end_iteration(self.timeline.now())
        if epoch is not None and epoch.trains and not epoch.evaluates:
            self._end_evaluation()
        if epoch is not None and epoch not in self._unused:
            self._unused[epoch] = self.timeline.now()
            self._model_ran = self._built_graph = False
        self._enter("data")

    def loading_ended(self) -> None:
        self._enter("other")

    def asked_again(self, epoch: Epoch, *, grad_is_on: bool) -> None:
        """A loader is about to be asked for a further batch."""
        if epoch in self._unused and not epoch.trains and self._may_have_run():
            builds_graph = self._built_graph if self.sees_modules else grad_is_on
            if self._eval_since is not None or not builds_graph:
                self._evaluate_over(epoch)

    def epoch_ended(self, epoch: Epoch, at: float | None = None) -> None:
        """A loader has run out now, or was abandoned at the time given."""
        if epoch in self._unused and epoch.batches and not epoch.trains and self._may_have_run():
            self._evaluate_over(epoch)
        if epoch.evaluates:
            self._unused.pop(epoch, None)
            self._end_evaluation(at)
        elif epoch.batches > 1 and not (self.has_trained or self._may_have_run()):
            self._unused.pop(epoch, None)  # It only gathered statistics of the data.

    # Modules

    def mode_set(self, *, is_training: bool) -> None:
        """The program has called `train()` or `eval()`."""
        if not is_training:
            if self._eval_since is None:
                self._eval_since = self.timeline.now()
                self._eval_in_forward = self.progress.phase == "forward"
                self._model_ran = self._built_graph = False
            return
        # Switching a part to eval mode within a forward pass, as for a teacher, is no evaluation.
        if self._eval_since is not None and self._may_have_run() and not self._eval_in_forward:
            self._begin_evaluation(self._eval_since)
        self._eval_since = None
        self._end_evaluation()

    def module_called(self, *, is_training: bool, grad_is_on: bool) -> None:
        """The program calls a module, from outside any other."""
        self._model_ran = True
        self._built_graph |= grad_is_on
        only_predicts = not (grad_is_on or is_training or self._eval_in_forward)
        if self._evaluating_since is not None:
            if grad_is_on and not self._evaluates_with_graph:
                self._eval_since = None
                self._end_evaluation()
        elif self._eval_since is not None and self.has_trained and only_predicts:
            self._begin_evaluation(self._eval_since)
        if grad_is_on:
            self.forward_began()

    def forward_began(self) -> None:
        """The program starts to build a graph. It may do so in an optimizer's closure."""
        if self.progress.phase in ("start-up", "other", "update"):
            self._enter("forward")

    # Training

    def update_failed(self) -> None:
        """End the optimizer steps that seemed to be running, since they have raised."""
        self._updating.clear()
        self._work_ended()

    def backward_began(self, call: Hashable, *, fills_gradients: bool) -> None:
        """Note a backward pass. `call` is equal for passes that the same lines have started."""
        self._fills_gradients |= fills_gradients
        self._in_backward = True
        if not self._updating and (fills_gradients or not self._fills_gradients):
            self._train(call)
            self._is_updated |= not self.has_optimizer
        self._enter("backward")

    def backward_ended(self) -> None:
        self._in_backward = False
        self._work_ended()

    def update_began(self, optimizer: Hashable) -> None:
        if not self.has_optimizer and 0 < self.progress.iteration < MOST_ACCUMULATED:
            self._merge_iterations()
        self.has_optimizer = True
        if not (self._updating or self._in_backward):
            self._train(optimizer)
        self._updating.append(optimizer)
        self._enter("update")

    def update_ended(self) -> None:
        del self._updating[-1:]
        if not self._updating:
            self.progress.updates += 1
            self._is_updated = True
        self._work_ended()

    def finish(self) -> None:
        self._end_evaluation()
        if self._has_worked:
            self._end_iteration(self.trained_until)

    @property
    def is_updating(self) -> bool:
        return bool(self._updating)

    @property
    def iterations(self) -> int:
        """How many iterations have trained so far, the current one included."""
        return self.progress.iteration + self._has_worked

    def _work_ended(self) -> None:
        """Go back to the phase that a backward pass or an update has interrupted."""
        phase: Phase = "backward" if self._in_backward else "update" if self._updating else "other"
        self.trained_until = self._enter(phase)
        self._has_worked = bool(self._seen)

    def _train(self, sign: Hashable) -> None:
        """Note a backward call or an optimizer's step, and begin a new iteration if it repeats."""
        if self._is_updated and sign in self._seen:
            self._end_iteration(self.trained_until)
        self._end_evaluation()
        self._seen.add(sign)
        self.has_trained, self._was_evaluated, self._eval_since = True, False, None
        is_new_epoch = False
        for epoch in self._unused:
            if epoch.batches and not (epoch.trains or epoch.evaluates):
                epoch.trains = is_new_epoch = True
        self.progress.epochs += is_new_epoch
        self._unused.clear()

    def _end_iteration(self, at: float) -> None:
        seconds = at - (self._began or 0) - self._evaluated_seconds
        self.progress.iteration_seconds = max(seconds, 0)
        self._send(Probe.iteration_ended, self.progress.iteration)
        self.progress.iteration += 1
        self._ended_seconds += seconds
        self._began, self._evaluated_seconds, self._is_updated = at, 0.0, False
        self._has_worked = False
        self._seen.clear()

    def _merge_iterations(self) -> None:
        """Count the backward passes so far as parts of the first iteration."""
        self._began = (self._began or 0) - self._ended_seconds
        self.progress.iteration = 0
        self._send(Probe.iterations_merged)

    # Evaluation

    def _may_have_run(self) -> bool:
        """Return whether the model has run lately, or could have without being seen."""
        return self._model_ran or not self.sees_modules

    def _evaluate_over(self, epoch: Epoch) -> None:
        epoch.evaluates = True
        self._begin_evaluation(self._unused[epoch])

    def _begin_evaluation(self, since: float) -> None:
        if self._evaluating_since is None:
            self._evaluating_since, self._evaluates_with_graph = since, self._built_graph
            self.progress.evaluations += not self._was_evaluated
            self.progress.phase, self._was_evaluated = "evaluation", True
            self.timeline.enter("evaluation", since)
            self._send(Probe.evaluation_began)

    def _end_evaluation(self, at: float | None = None) -> None:
        if (since := self._evaluating_since) is not None:
            ended = self.timeline.now() if at is None else at
            self._evaluated_seconds += ended - since
            self._evaluating_since, self._model_ran, self._built_graph = None, False, False
            if self._eval_since is not None:
                self._eval_since = ended
            self.progress.phase = "other"
            self.timeline.enter("other", ended)
            self.after_evaluation()

    # Phases

    def _enter(self, phase: Phase) -> float:
        """Begin a phase and return the time. An evaluation stays one phase throughout."""
        if self._evaluating_since is not None:
            return self.timeline.now()
        self.progress.phase = phase
        now = self.timeline.enter(phase)
        if self._began is None:
            self._began = now
        return now
