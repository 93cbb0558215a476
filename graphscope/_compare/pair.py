"""Compares two programs: first their values, one after the other, and then their time in turns."""

import operator
import pickle
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

from graphscope._capture import Handover
from graphscope._compare.changed_lines import led_by_changes
from graphscope._compare.compare import compare_runners
from graphscope._compare.handover import look_further
from graphscope._compare.observations import STEPS_IN_A_ROW, FirstSteps
from graphscope._compare.sides import NeedsWholeEpochs, ProgramSide
from graphscope._data.comparison import Comparison, GradientCheck
from graphscope._data.divergence import Divergence, Phase
from graphscope._data.edits import Diff
from graphscope._data.recording import Recording
from graphscope._data.words import listing
from graphscope._diff import diff_steps
from graphscope._diff.value_edits import with_divergence
from graphscope._run.console import say
from graphscope._run.launch import Version
from graphscope._run.messages import Report
from graphscope._run.orders import Orders
from graphscope._run.process import CannotRun
from graphscope._run.tracer import Trace
from graphscope._run.trial import Decisions, Outcome
from graphscope._values import TwoRuns

# A recording keeps 500 steps whole, and values cannot be followed across a gap.
_MOST_STEPS = 480
# However slow they are: numbers may part only after some updates, and findings need a few steps.
_FEWEST_ITERATIONS = 5
# Each side's values are followed for this share of the budget for timing, and at least this long.
_VALUES_SHARE, _LEAST_SECONDS = 0.5, 2.0
# The second side may take this many times as long, to get as far as the first.
_CATCHING_UP = 2
# The first steps do one-off work, so a restarted program runs these before it is measured.
_WARM_UP_STEPS = 2
# A rerun goes on for this many steps after a difference, in case a further one shows there.
_STEPS_PAST = 4
_NEVER = (float("inf"), 0)


def compare_versions(
    versions: Sequence[Version],
    seconds: float,
    timeout: float,
    *,
    shortens_epochs: bool = True,
    after: NeedsWholeEpochs | None = None,
) -> Comparison | Diff:
    """Run both programs and compare them. If they cannot be timed, return only how they differ.

    `after` is the failure that made this second try, with whole epochs, necessary.
    """
    old, new = versions
    orders = Orders(
        {"values": True, "limit": _MOST_STEPS + 1, "skims_evaluations": True},
        stop_after=_MOST_STEPS,
        fewest_iterations=_FEWEST_ITERATIONS,
        shortens_epochs=shortens_epochs,
        # A program is run against itself to learn whether it repeats, which a seed would hide.
        is_seeded=replace(old, name=new.name) != new,
        takes_turns=True,
    )
    pair = _Pair(versions, orders, timeout)
    try:
        return pair.compare(seconds, after)
    except NeedsWholeEpochs as error:
        say(f"{error} Shortened epochs may be the cause, so both start again with whole ones.")
        after = error
    finally:
        pair.stop()
    return compare_versions(versions, seconds, timeout, shortens_epochs=False, after=after)


class _Pair:
    """Both sides always restart together, so that each round holds the same step of each.

    Starting a program is the dearest part of a comparison. So the first start follows its values,
    the second looks into a difference, and both are timed from where their recordings end.
    """

    def __init__(self, versions: Sequence[Version], orders: Orders, timeout: float) -> None:
        self._sides = [ProgramSide(version, timeout, self._restart) for version in versions]
        self._names = versions[0].name, versions[1].name
        self._orders = orders
        self._has_two_sources = len({(v.program.target, v.tree) for v in versions}) > 1
        self._decisions: Decisions = {}
        """Shared by all recorded starts, so that their epochs and their ends line up."""
        self._runs: TwoRuns
        self._needs_second_look = False
        self._traces: list[Trace] = []

    def compare(self, seconds: float, after: NeedsWholeEpochs | None) -> Comparison | Diff:
        self._follow_values(max(_VALUES_SHARE * seconds, _LEAST_SECONDS))
        if after is not None:
            after.check_rerun(self._sides)
        if idle := [side.name for side in self._sides if not side.trains]:
            return self._untimed(f"no backward pass ran in {listing(idle)}")
        say(f"comparing their steps, with up to {seconds:g} s of timing")
        try:
            self._begin_turns()
        except CannotRun as error:
            if all(side.ranks == 1 for side in self._sides):
                raise
            return self._untimed(f"the jobs do not run at once, and may want one port. {error}")
        runs = [side.opening.run for side in self._sides]
        first = FirstSteps(self._diff(), GradientCheck(None), [run.findings for run in runs])
        comparison = compare_runners(
            self._sides,
            first,
            [_one_off_seconds(run) for run in runs],
            seconds,
            restart=self._restart,
            most_in_a_row=max(min(side.iterations for side in self._sides), 1),
        )
        self.stop()
        old, new = (side.script(is_seeded=self._orders.is_seeded) for side in self._sides)
        return replace(
            comparison,
            first_step_diff=self._diff(),
            scripts=(old, new),
            environment=new.environment,
        )

    def stop(self) -> None:
        for side in self._sides:
            side.stop()

    def _follow_values(self, budget: float) -> None:
        for side, factor in zip(self._sides, (1, _CATCHING_UP), strict=True):
            say(f"running {side.name}, to follow its values")
            orders = replace(self._orders, seconds=factor * budget)
            side.opening = side.record(orders, self._decisions)
        old, new = (side.opening.run for side in self._sides)
        self._runs = runs = TwoRuns(old, new, self._names)
        if runs.divergence.found is False and any(map(_ends_before_an_update, (old, new))):
            why = f"They agree for {_MOST_STEPS} steps, but no update falls within those."
            runs.divergence = self._cannot_tell(f"{why} Accumulate fewer.")
        graphs = {graph for side in self._sides for graph in _graphs(side.opening)}
        may_be_chance = self._orders.is_seeded and len(graphs) > 1
        self._needs_second_look = bool(runs.divergence.found) or may_be_chance

    def _restart(self) -> None:
        """Start both sides again. One that has had its turn in this round stays that much ahead."""
        least = min(side.steps for side in self._sides)
        leads = [min(side.steps - least, STEPS_IN_A_ROW) for side in self._sides]
        has_ended = any(side.length for side in self._sides)
        say("starting both again" + (", as one has ended" if has_ended else ", as a check"))
        self.stop()
        self._look_again(then_takes_turns=not has_ended)
        self._begin_turns()
        for side, lead in zip(self._sides, leads, strict=True):
            side.warm_up(lead)

    def _begin_turns(self) -> None:
        for side in self._sides:
            side.prepare_for_turns(is_seeded=self._orders.is_seeded)
        spare = min(side.length or side.iterations for side in self._sides) - STEPS_IN_A_ROW - 1
        for side in self._sides:
            is_fresh = not side.steps
            side.warm_up(max(min(spare, _WARM_UP_STEPS), side.ranks > 1) * is_fresh)

    def _untimed(self, reason: str) -> Diff:
        """Return the diff as the whole answer, and tell what only a comparison has room for."""
        say(f"time and memory are not compared: {reason}")
        self.stop()
        self._look_again(then_takes_turns=False)
        if changed := sorted({str(file) for side in self._sides for file in side.changed_files}):
            say(f"these files changed although they were guarded: {listing(changed)}")
        if varying := [side.name for side in self._sides if side.values_vary]:
            why = f"Two runs of {listing(varying)} gave other values."
            self._runs.divergence = self._cannot_tell(why)
        return self._diff()

    def _diff(self) -> Diff:
        """Compare the first steps' graphs, and place the divergence on them."""
        before, after = (side.opening.recordings[0].steps[0] for side in self._sides)
        diff = with_divergence(diff_steps(before, after, names=self._names), self._runs.divergence)
        if diff.divergence and diff.divergence.found and self._traces and all(self._traces):
            openings = [side.opening.run for side in self._sides]
            return replace(diff, divergence=led_by_changes(diff.divergence, self._traces, openings))
        return diff

    def _cannot_tell(self, why: str) -> Divergence:
        return Divergence(None, explanation=why, names=self._names)

    # The second start

    def _look_again(self, *, then_takes_turns: bool) -> None:
        """Record the sides once more, for what their first recordings cannot tell."""
        if not self._needs_second_look:
            return
        self._needs_second_look, found = False, self._runs.divergence
        is_single = all(side.ranks == 1 for side in self._sides)
        orders = replace(
            self._orders,
            stop_after=max(_steps_past(side.opening.run, found) for side in self._sides),
            takes_turns=then_takes_turns,
            is_seeded=True,
        )
        try:
            if self._orders.is_seeded:
                self._rerun_both(orders, explains=is_single and bool(found.found))
            elif is_single:
                self._seek_first_draw(replace(orders, takes_turns=False))
        except CannotRun as error:  # What is known so far still stands.
            say(f"the second look is left out, since {error}")
            then_takes_turns = False
        if not (then_takes_turns and self._orders.is_seeded):
            self.stop()

    def _rerun_both(self, orders: Orders, *, explains: bool) -> None:
        """Learn whether a difference is chance, what lies past it, and what ran before it."""
        runs, between = self._runs, _moment(self._runs.divergence)
        if explains and self._has_two_sources:
            orders = replace(orders, traces_until=runs.divergence.update)
        reports: dict[int, Report] = {}

        def rerun(number: int, handover: Handover) -> tuple[Recording, Handover]:
            side = self._sides[number]
            say(f"running {side.name} again, to look into the difference")
            with TemporaryDirectory() as folder:
                (file := Path(folder, "handover")).write_bytes(pickle.dumps(handover))
                again = side.record(replace(orders, handover=str(file)), self._decisions)
            # A side that is handed tensors is meant to part from itself, even in its branches.
            is_handed = bool(number and (handover.outputs or handover.gradients))
            graphs = _graphs(side.opening), _graphs(again)
            side.graph_varies = not is_handed and any(map(operator.ne, *graphs))
            itself = TwoRuns(side.opening.run, again.run, self._names)
            own = _moment(itself.divergence)
            side.values_vary = between < _NEVER and own <= between
            if is_handed and own == between:  # It must not do so before it is handed any.
                side.values_vary = itself.part_on_the_way_to(min(handover.outputs, default=-1))
            reports[number] = again.reports[0]
            return again.run, reports[number].handover or handover

        if explains:
            look_further(runs, rerun, looks=1)
        for number in () if reports else (0, 1):
            rerun(number, Handover())
        self._traces = [report.trace for report in reports.values()]

    def _seek_first_draw(self, orders: Orders) -> None:
        """Put a program's first unseeded draw before the place where it parts from itself."""
        say("running it again, to find what it draws without a seed")
        found = self._runs.divergence
        orders = replace(orders, traces_until=found.update, seeks_first_draw=True)
        trace = self._sides[0].record(orders, self._decisions).reports[0].trace
        if trace and trace.first_draw:
            generator, place = trace.first_draw
            words = f"Its first draw from {generator} without a seed is at {place}."
            self._runs.divergence = replace(
                found,
                locations=tuple(dict.fromkeys((place, *found.locations))),
                before=place,
                explanation=f"{words} {found.explanation}",
            )


def _ends_before_an_update(run: Recording) -> bool:
    """Return whether one accumulation of gradients fills all the steps that can be followed."""
    return len(run.steps) >= _MOST_STEPS and not any(step.iteration for step in run.steps)


def _steps_past(run: Recording, divergence: Divergence) -> int:
    """Count the steps that take a rerun a little past the update in which the runs part."""
    done = divergence.update or 0
    within = (s.index for s in run.steps if s.values and s.values.update.min() <= done)
    last = max(within, default=0) if _has_updates(run) else divergence.step or 0
    return min(last + _STEPS_PAST, _MOST_STEPS)


def _has_updates(run: Recording) -> bool:
    return any(step.values and step.values.update.any() for step in run.steps)


def _graphs(outcome: Outcome) -> list[str]:
    return [step.fingerprint for step in outcome.recordings[0].steps if step.passes]


def _moment(divergence: Divergence) -> tuple[float, int]:
    """Order the places where runs part by time."""
    if not divergence.found:
        return _NEVER
    return divergence.update or 0, get_args(Phase).index(divergence.phase)


def _one_off_seconds(recording: Recording) -> float:
    """Return the time of start-up, and what the first iteration took beyond the quickest."""
    start_up = recording.time.phases["start-up"] if recording.time else 0.0
    curve = recording.curves.get("iteration time")
    return start_up + (float(curve.highest[0] - curve.values.min()) if curve else 0.0)
