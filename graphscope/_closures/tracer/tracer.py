"""The branch tracer."""

import sys
from collections.abc import Callable
from typing import Any

from graphscope._closures.tracer.monitoring import monitored
from graphscope._closures.tracer.own_code import OwnCode
from graphscope._closures.tracer.settrace import traced
from graphscope._closures.tracer.tally import Tally
from graphscope._data.branches import Trace

_NO_SOURCE = (
    "The source of some functions is missing or has changed since it was imported. There each test "
    "of a condition is counted on its own and before any `not`, and `while True` is not counted."
)


class Tracer:
    """Counts the loops and branches of `function` and of the user's code that it calls."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._tally = Tally(OwnCode(function))

    def __call__(self, *args: Any) -> Any:
        with (monitored if sys.version_info >= (3, 12) else traced)(self._tally):
            return self._function(*args)

    def notice_read(self) -> None:
        """Note that the traced code is now turning a tensor's value into a Python value."""
        self._tally.notice_read(sys._getframe(1))

    def trace(self) -> Trace | None:
        """Return what was counted, or None if the tracer had to step aside."""
        return None if self._tally.gave_way else self._tally.trace()

    @property
    def notes(self) -> tuple[str, ...]:
        if self._tally.gave_way:
            return (f"Loops and branches were not counted: {self._tally.gave_way}.",)
        return (_NO_SOURCE,) if self._tally.lacks_source else ()
