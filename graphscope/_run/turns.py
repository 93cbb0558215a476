"""Makes an unedited program into a function that runs its next iteration.

Whatever measures the program runs in a greenlet, and switches to the program for each turn. A
greenlet shares its thread, and so torch's thread-local state, with the program: whatever measures
a callable can measure this one.
"""

import sys
import traceback
from collections.abc import Callable, Hashable

from greenlet import getcurrent, greenlet

from graphscope._run.orders import TurnEnd


class ProgramEnded(Exception):
    """The program is at its end, and has no further step."""


class Turns:
    """Follows the program's iterations. After `begin`, calling it runs the program through one.

    `Loop` sees that an iteration is over only when the next one trains, which is too late to start
    or end a recording. So a turn ends at a call that has been the last of an iteration before, and
    until one is known, at the first call of the kind `turn_end`.
    """

    def __init__(self, turn_end: TurnEnd | None = None) -> None:
        from graphscope._capture import Loop, Progress, Timeline  # Only now is torch imported.

        self.steps = 0
        self._loop = Loop(Progress(), Timeline(), lambda *_: None)
        self._loop.has_optimizer = turn_end == "update"
        self._turn_end = turn_end
        self._program = getcurrent()
        self._measuring: greenlet | None = None
        self._last_calls: set[Hashable] = set()
        self._latest_call: Hashable = None
        self._paused_in = -1

    def begin(self, measure: Callable[["Turns"], object], turn_end: TurnEnd, steps: int) -> None:
        """Have `measure` take over at the next pause, after so many steps in all."""
        self.steps, self._turn_end = steps, turn_end
        self._measuring = greenlet(lambda: measure(self))

    def __call__(self) -> None:
        self._program.switch()
        self.steps += 1

    def pause(self) -> None:
        """Hand over from the program to the measurement, if that has begun."""
        if self._measuring is not None:
            self._measuring.switch()

    def end(self) -> None:
        """Tell the measurement that the program is over."""
        if self._measuring and getcurrent() is self._program:
            self._measuring.throw(ProgramEnded)

    def after_call(self, kind: str, subject: object, is_outermost: bool) -> None:
        """Hear of a pass or an update. Only the outermost counts, since a closure runs passes."""
        if not is_outermost:
            return
        loop, before = self._loop, self._loop.progress.iteration
        if kind == "update":
            if not loop.has_optimizer:  # The passes so far were parts of one iteration.
                self._last_calls.clear()
            loop.update_began(call := id(subject))
            loop.update_ended()
        else:
            stack = traceback.walk_stack(sys._getframe())
            call = hash(tuple((id(frame.f_code), line) for frame, line in stack))
            loop.backward_began(call, fills_gradients=kind == "backward")
            loop.backward_ended()
        if (iteration := loop.progress.iteration) > before:
            self._last_calls.add(self._latest_call)
        self._latest_call = call
        is_last = call in self._last_calls if self._last_calls else kind == self._turn_end
        if is_last and iteration != self._paused_in:
            self._paused_in = iteration
            self.pause()
