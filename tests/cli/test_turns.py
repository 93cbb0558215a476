"""Where `graphscope compare` pauses a program."""

from contextlib import suppress
from itertools import count

import pytest
import torch

from graphscope._capture import after_training_calls
from graphscope._run.turns import ProgramEnded, Turns


class Loop:
    """Logs "b" for a backward pass, and an optimizer's letter for its step."""

    def __init__(self):
        self.log = ""
        self.weight = torch.ones(1, requires_grad=True)

    def backward(self):
        self.log += "b"
        self.weight.sum().backward()

    def second_backward(self):
        self.log += "c"
        self.weight.sum().backward()

    def optimizer(self, letter):
        class Logged(torch.optim.Optimizer):
            def step(_, closure=lambda: None):
                closure()
                self.log += letter

        return Logged([self.weight], {})


class Enough(Exception):
    pass


def steps_of(program, turn_end="update"):
    """The log of the first three turns, and "end" if the program has fewer."""
    loop = Loop()

    def measure(step):
        try:
            for _ in range(3):
                step()
                loop.log += " "
        except ProgramEnded:
            loop.log += "end"
        raise Enough

    step = Turns(turn_end)
    step.begin(measure, turn_end, 0)
    with after_training_calls(step.after_call), suppress(Enough):
        step.pause()
        program(loop)
        step.end()
    return loop.log.split()


def repeating(cycle):
    def program(loop):
        actions = {letter: loop.optimizer(letter).step for letter in set(cycle) - {"b", "c"}}
        actions["c"] = loop.second_backward
        while True:
            for letter in cycle:
                actions.get(letter, loop.backward)()

    return program


@pytest.mark.parametrize(
    ("cycle", "steps"),
    [
        ("b", ["b", "b", "b"]),
        ("bbbO", ["bbbO", "bbbO", "bbbO"]),
        ("bc", ["b", "cbc", "bc"]),
        ("bDcG", ["bD", "cGbDcG", "bDcG"]),
        ("bMA", ["bM", "AbMA", "bMA"]),
    ],
)
def test_a_turn_is_an_iteration_once_one_has_been_seen(cycle, steps):
    assert steps_of(repeating(cycle), "backward" if cycle.islower() else "update") == steps


def test_passes_in_a_closure_belong_to_the_optimizers_step():
    def program(loop):
        optimizer = loop.optimizer("O")
        while True:
            optimizer.step(lambda: [loop.backward(), loop.backward()])

    assert steps_of(program) == ["bbO"] * 3


def test_another_optimizer_takes_over_from_one_that_is_retired():
    def program(loop):
        first, second = loop.optimizer("A"), loop.optimizer("B")
        for number in count():
            loop.backward()
            (second if number else first).step()

    assert steps_of(program) == ["bA", "bBbB", "bB"]


def test_grad_ends_a_step_only_when_asked_to():
    def program(loop):
        for _ in range(5):
            loop.log += "g"
            torch.autograd.grad(loop.weight.sum(), loop.weight)

    assert steps_of(program, "grad") == ["g"] * 3


def test_the_end_of_the_program_is_told():
    assert steps_of(Loop.backward, "backward") == ["b", "end"]
