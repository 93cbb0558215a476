"""Recordings whose findings, reports and pictures do not depend on the machine's pace."""

from contextlib import contextmanager
from functools import partial
from itertools import count
from unittest import mock

import numpy as np

from graphscope._capture.loop import run
from graphscope._capture.probes.backward_times import BackwardTimes
from graphscope._data.step import with_measures
from graphscope._experiments import experiment
from tests.support.clock import TICK


@contextmanager
def steady_runs():
    """Let a run's phases take a tick for each look at the clock, and sample no stacks.

    One stall could otherwise earn a run a `slow_loop` note, put any line into its report, or use
    up the time for its experiments.
    """
    timeline = partial(run.Timeline, clock=partial(next, count(1.0, TICK)))
    with (
        mock.patch.object(run, "Timeline", timeline),
        mock.patch.object(run.Sampler, "start"),
        mock.patch.object(experiment, "SECONDS", 24 * 3600),
    ):
        yield


@contextmanager
def made_up_node_times():
    """Give each node that ran 10 to 22 µs, by its row and step, in place of its measured time.

    Times decide what a picture folds, and where a page opens.
    """
    with_measured_times = BackwardTimes.describe

    def describe(probe, step, *arguments):
        step = with_measured_times(probe, step, *arguments)
        if step.backward_seconds is None:
            return step
        made_up = (10 + (5 * np.arange(len(step.nodes)) + step.index) % 13) / 1e6
        seconds = np.where(np.isnan(step.nodes.measures.seconds), np.nan, made_up)
        return with_measures(step, {"seconds": seconds}, backward_seconds=float(np.nansum(seconds)))

    with mock.patch.object(BackwardTimes, "describe", describe):
        yield
