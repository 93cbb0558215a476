"""A process that is being timed: it is sent measurements, and applies each to its next steps."""

import os
import threading
import traceback
from contextlib import ExitStack

from graphscope._data.late_imports import undisturbed_random
from graphscope._run.imports import after_import
from graphscope._run.link import Link
from graphscope._run.messages import Reply, Status
from graphscope._run.orders import Orders
from graphscope._run.trial_session import TrialSession
from graphscope._run.turns import ProgramEnded, Turns


class Worker:
    """Records the program's opening, if that is ordered, and from then on lets it take turns.

    A launcher simply runs on, since it never ends a turn.
    """

    def __init__(self, orders: Orders) -> None:
        self._orders, self._process = orders, os.getpid()
        self._opening = None if orders.turn_end else TrialSession(orders, self._go_on)
        self._turns: Turns | None = None
        self._thread: int | None = None
        self._failure: str | None = None
        self._patches = ExitStack()

    def start(self) -> None:
        after_import("torch", self._follow_calls)
        if self._opening is not None:
            self._opening.start()

    def finish(self, reason: str | None) -> bool:
        if self._opening is not None:
            return self._opening.finish(reason)
        if self._turns is not None and os.getpid() == self._process:
            self._failure = reason
            self._turns.end()
        return True

    def give_way(self) -> None:
        if self._opening is not None:
            self._opening.give_way()

    def _follow_calls(self) -> None:
        if os.getpid() != self._process:
            return
        with undisturbed_random():
            from graphscope._capture import after_training_calls

        self._thread = threading.get_ident()
        self._turns = turns = Turns(self._orders.turn_end)
        self._patches.enter_context(after_training_calls(turns.after_call))
        if self._orders.turn_end:
            turns.begin(self._serve, self._orders.turn_end, 0)
            turns.pause()

    def _go_on(self, status: Status) -> bool:
        """Pause at the end of this turn, and end the opening there. Only one thread can pause."""
        if self._turns is None or threading.get_ident() != self._thread:
            return False
        self._turns.begin(self._serve, status.turn_end, status.iterations + 1)
        return True

    def _serve(self, turns: Turns) -> None:
        """End the opening, and then run each measurement that the command sends."""
        if (opening := self._opening) is not None:
            self._opening = None
            opening.finish(None)
            del opening
        link, reply = Link(self._orders), Reply()
        try:
            while True:
                with undisturbed_random():
                    measure = link.ask(reply)
                reply = Reply(measure(turns), turns.steps)
        except ProgramEnded:
            link.ask(Reply(None, turns.steps, ended=True, failure=self._failure))
        except (EOFError, ConnectionError):  # The command was killed.
            os._exit(1)
        except Exception:  # Raised into the program, it could be caught there.
            traceback.print_exc()
            os._exit(1)
