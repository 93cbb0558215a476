import io
import random

import numpy as np
import pytest
import torch

from graphscope._compare import rounds
from graphscope._compare.progress import progress_bar
from graphscope._compare.rounds import timing_rounds


class Work:
    def __init__(self):
        self.now = 0.0
        self.calls = []

    def taking(self, seconds, name):
        def measure():
            self.now += seconds
            self.calls.append(name)
            return len(self.calls)

        return measure


@pytest.fixture
def work(monkeypatch):
    work = Work()
    monkeypatch.setattr(rounds, "perf_counter", lambda: work.now)
    return work


def test_five_rounds_are_dropped_and_the_next_120_run_in_random_order(work):
    result = timing_rounds([work.taking(0.001, name) for name in "abc"], 10)
    assert [len(samples) for samples in result.samples] == [120] * 3
    assert min(map(min, result.samples)) == 5 * 3 + 1
    orders = {"".join(work.calls[start : start + 3]) for start in range(0, len(work.calls), 3)}
    assert orders == {"abc", "acb", "bac", "bca", "cab", "cba"}
    assert result.seconds_per_round == pytest.approx(0.003)


def test_the_budget_is_never_overrun(work):
    result = timing_rounds([work.taking(0.3, "a"), work.taking(0.4, "b")], 10)
    assert 10 - 0.7 < work.now <= 10
    assert len(result.samples[0]) == 12


def test_steps_longer_than_the_budget_get_one_round(work):
    assert timing_rounds([work.taking(30, "a")], 10).samples == [[1]]


def test_rounds_double_until_the_result_is_settled(work):
    looks = []

    def settled(samples):
        looks.append(len(samples[0]))
        return len(looks) == 3

    timing_rounds([work.taking(0.001, "a")], 10, settled=settled)
    assert looks == [120, 240, 480]


def test_a_round_gives_each_side_the_same_random_numbers(work):
    def draw():
        return random.random(), np.random.rand(), torch.rand(()).item()

    first, second = timing_rounds([draw, draw], 10).samples
    assert first == second
    assert len(set(first)) == 120


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("stream", "shown"), [(Terminal, True), (io.StringIO, False)])
def test_only_a_terminal_gets_a_progress_bar(monkeypatch, stream, shown):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", output := stream())
    with progress_bar("Recording"):
        assert ("Recording" in output.getvalue()) == shown
    timing_rounds([int], 10)
    assert ("Timing" in output.getvalue()) == shown
