"""A program in processes of its own, which runs a step whenever it is asked to."""

import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from graphscope._run.console import say
from graphscope._run.launch import Launch
from graphscope._run.messages import Reply

_FIRST_REMINDER_SECONDS = 10


class CannotRun(Exception):
    """A side of a comparison cannot be run. The message ends with its last output, if given."""

    def __init__(self, name: str, cause: str, last_lines: Sequence[str] = ()) -> None:
        said = "\n  ".join([" Its last output:", *last_lines]) if last_lines else ""
        super().__init__(f"{name} cannot be compared: {cause}.{said}")


class Process:
    """A launch whose processes take turns.

    `ranks` is how many of its processes train. They all get each measurement, which keeps them in
    step, and the same one of them always gives the result.
    """

    def __init__(self, launch: Launch, timeout: float, ranks: int = 1) -> None:
        self.launch = launch
        self._timeout, self._ranks = timeout, ranks
        self._paused: list[Connection] = []

    def ask(self, measure: Callable[[Any], object]) -> Reply:
        """Apply `measure`, which must run at least one step, in each process that trains."""
        for member in self._paused:
            self.launch.answer(member, measure)
        replies: dict[Connection, Reply] = {}
        began, reminder = time.monotonic(), _FIRST_REMINDER_SECONDS
        while len(replies) < self._ranks:
            for member, reply in self.launch.messages():
                if not isinstance(reply, Reply) or (self._paused and member not in self._paused):
                    continue
                if reply.steps and reply.ended:
                    return self._ended(reply)
                if reply.steps:
                    replies[member] = reply
                else:  # It is ready for its first turn, or is a launcher that has come to its end.
                    self.launch.answer(member, measure)
            if self.launch.exit_code is not None:
                return self._ended(Reply(ended=True, failure=self.launch.failure))
            if (waited := time.monotonic() - began) > self._timeout:
                self.launch.show_stack()
                self.fail(f"it stalled for {waited:.0f} s; if it needs longer, raise --timeout")
            if waited > reminder:
                latest = "".join(f": {line[:100]}" for line in self.launch.last_lines()[-1:])
                say(f"waiting for {self.launch.version.name} ({waited:.0f} s){latest}")
                reminder *= 2
        self._paused = self._paused or [*replies]
        return replies[self._paused[0]]

    def fail(self, cause: str) -> NoReturn:
        """Give this side up, with the end of its output."""
        raise CannotRun(self.launch.version.name, cause, self.launch.last_lines())

    def _ended(self, reply: Reply) -> Reply:
        if reply.failure:
            self.fail(reply.failure)
        return reply
