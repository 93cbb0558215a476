"""Adds to a divergence what only the ranks of a job can tell."""

from dataclasses import replace

from graphscope._data.collectives import POINT_TO_POINT, GroupLog, SplitDraw, UnevenCall
from graphscope._data.divergence import Divergence
from graphscope._data.location import Location
from graphscope._data.ranks import (
    MERGED,
    WHOLE_JOB,
    doubt_about_ranks,
    lone_rank,
    missing_ranks,
    ranks_named,
)
from graphscope._data.recording import Recording

# The lines that a report shows before its alternatives.
_LEADING_LINES = 2


def across_ranks(result: Divergence, a: Recording, b: Recording) -> Divergence:
    """Name the ranks that make two runs part, or withdraw a verdict on a mere part of a job."""
    names = result.names
    if result.found and missing_ranks(a) != missing_ranks(b):
        words = f"The runs do not hold the same ranks: {doubt_about_ranks((a, b), names)}."
        return Divergence(None, explanation=words, names=names)
    runs = list(zip((a, b), names, strict=True))
    for run, name in runs:
        if lone := lone_rank(run):
            words = f"{name} is only {lone}. {WHOLE_JOB}"
            if result.found and _share_of(a) != _share_of(b):
                return Divergence(None, explanation=words, names=names)
            losses = result.losses if _share_of(a) == _share_of(b) else None
            result = replace(result, notes=(*result.notes, words), losses=losses)
    for run, name in reversed(runs):
        if MERGED in run.environment and result.found:
            if _has_stages(run) and not (_has_stages(a) and _has_stages(b)):
                words = f"The ranks of {name} send each other tensors, and stages cannot be merged."
                return Divergence(None, explanation=words, names=names)
            if explained := _explained(result, run, name, is_blamed=run is b):
                return explained
    return result


def _share_of(run: Recording) -> object:
    """Return something that is equal for two runs that each hold the same part of their job."""
    tables = (step.values for step in run.steps if step.values)
    placements = {placement for values in tables for placement in values.placement.values}
    return lone_rank(run), placements


def _has_stages(run: Recording) -> bool:
    sites = (site for log in run.facts.of(GroupLog) for site in log.sites)
    return any(site.collective.kind in POINT_TO_POINT and site.is_regular for site in sites)


def _explained(result: Divergence, job: Recording, name: str, is_blamed: bool) -> Divergence | None:
    """Return the result with a cause that lies between the ranks, if the job shows one."""
    lines = result.locations[:_LEADING_LINES] if is_blamed else (result.before,)

    def led_by(words: str, *places: Location | None) -> Divergence:
        if not is_blamed:
            return replace(result, explanation=words, before=next(iter(places), result.before))
        known = dict.fromkeys(filter(None, (*places, *result.locations)))
        return replace(result, explanation=words, locations=tuple(known))

    for draw in job.facts.of(SplitDraw):
        if draw.step == result.step and draw.location in lines:
            how = "the same random numbers" if draw.same_state else "its own random numbers"
            return led_by(
                f"In {name}, each rank draws {how} for its part of `{draw.call}`, so the runs "
                "cannot agree from here on. To look further, switch that off in both.",
                draw.location,
            )
    for call in job.facts.of(UnevenCall):
        if call.step == result.step and (call.location in lines or call.feeds in lines):
            words = f"In {name}, `{call.call}` is called only on {ranks_named(call.ranks)}."
            return led_by(words, call.location)
    for finding in job.findings:
        is_due = (finding.step or 0) <= (result.step or 0)
        is_between_ranks = finding.kind in ("replica_drift", "same_samples")
        # Weights that are about to drift cannot explain a forward pass that differs already.
        is_early = finding.kind == "replica_drift" and finding.step == result.step
        if is_between_ranks and is_due and not (is_early and result.phase == "forward"):
            words = f"In {name}, {finding.message}. {finding.explanation}"
            if finding.kind == "replica_drift" and finding.step not in (None, result.step):
                result = _in_update(result, job, finding.step)
            return led_by(words, *finding.locations)
    return None


def _in_update(result: Divergence, job: Recording, index: int | None) -> Divergence:
    """Move the verdict to the update that parted the replicas, from the pass that showed it."""
    values = next((step.values for step in job.steps if step.index == index), None)
    if not values:
        return result
    return Divergence(
        True,
        int(values.update.min()),
        "update",
        compared=result.compared,
        notes=result.notes,
        names=result.names,
        step=index,
        kind="optimizer",
        losses=result.losses,
        by_optimizer=True,
        gaps=result.gaps,
    )
