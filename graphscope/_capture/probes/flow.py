"""Adds up gradient and update sizes over all steps, also those that are not kept."""

from collections.abc import Iterable

from graphscope._capture.events import Context, Probe
from graphscope._capture.step_draft import StepDraft
from graphscope._data.facts import Fact
from graphscope._data.flow import FlowLog
from graphscope._data.options import Options
from graphscope._data.step import Step


class Flow(Probe):
    """Adds each finished step to the `FlowSums` of the run."""

    gives = "the gradient flow of steps that were not kept"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._log = FlowLog()

    @staticmethod
    def is_wanted(options: Options) -> bool:
        return options.gradients

    def step_finished(self, step: Step, draft: StepDraft) -> None:
        self._log.add(step)

    def facts(self) -> Iterable[Fact]:
        return [self._log.fact()] if len(self._log) else []
