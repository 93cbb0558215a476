"""`divergence()`: turns two callables, recordings or paths into values, and compares those."""

import os
from collections.abc import Sequence
from typing import Any

from graphscope._data.divergence import Divergence
from graphscope._data.recording import Recording
from graphscope._data.side_names import own_names
from graphscope._data.step import Step
from graphscope._data.words import checked_names
from graphscope._diff import diff_steps
from graphscope._diff.value_edits import with_divergence
from graphscope._ranks.job import load
from graphscope._values import divergence_of, has_values


def divergence(a: Any, b: Any, *, names: Sequence[str] | None = None) -> Divergence:
    """Find the first line at which two runs' numbers differ by more than rounding.

        def original():
            torch.manual_seed(0)
            train(Original(), steps=3)

        print(gs.divergence(original, ported))

    Tensors are matched by their values, so names, layouts and the order of work may differ.

    Args:
        a: a function that takes no arguments, which is run once and may build a model and train
            it for several steps; or a recording made with `values=True`; or the path of one.
        b: the same for the run in question. The lines that are blamed are its own.
        names: what the report calls the runs.
    """
    sources = [a, b]
    titles = checked_names(names or own_names(a, b))
    # Whatever can be refused is refused before anything runs.
    recordings = {
        side: _recording(source, titles[side])
        for side, source in enumerate(sources)
        if not callable(source)
    }
    if len(recordings) < 2:
        from graphscope._compare.program import Program, check_callable
        from graphscope._compare.recorded_calls import record_values

        places = {side: ("first", "second")[side] for side in (0, 1) if side not in recordings}
        for side, place in places.items():
            check_callable(sources[side], f"divergence()'s {place} argument")
        programs = [Program(sources[side], titles[side], place) for side, place in places.items()]
        recordings |= zip(places, record_values(programs), strict=True)
    found = divergence_of(recordings[0], recordings[1], titles)
    if found.found is None:
        return found
    before, after = map(_step_at, (recordings[0], recordings[1]), (found.before_step, found.step))
    return with_divergence(diff_steps(before, after), found).divergence or found


def _step_at(recording: Recording, index: int | None) -> Step:
    """Return the step with that index, or else the first that has a graph."""
    steps = [step for step in recording.steps if step.nodes] or recording.steps
    return next((step for step in steps if step.index == index), steps[0])


def _recording(source: object, name: str) -> Recording:
    """Turn a path or a step into a recording, and refuse one that has no values."""
    if isinstance(source, str | os.PathLike):
        source = load(source)
    if isinstance(source, Step):
        source = Recording([source])
    if not isinstance(source, Recording):
        raise TypeError(
            "divergence() takes functions, recordings or paths of saved recordings, but "
            f"{name} is of type {type(source).__name__}. Pass `run` rather than `run()`."
        )
    if not has_values(source):
        raise ValueError(
            f"{name} holds no values. Record it with gs.record(values=True) or `graphscope run "
            "--values`, and save it without redact."
        )
    return source
