"""The branch tracer."""

import sys
from collections.abc import Callable
from typing import Any

from graphscope._closures.tracer.monitoring import monitored
from graphscope._closures.tracer.own_code import OwnCode
from graphscope._closures.tracer.settrace import traced
from graphscope._closures.tracer.tally import Tally

_NO_SOURCE = (
    "The source of some functions is missing or has changed since it was imported. There each test "
    "of a condition is counted on its own and before any `not`, and `while True` is not counted."
)


class Tracer(Tally):
    """Counts the loops and branches of `function` and of the user's code that it calls."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(OwnCode(function))
        self._function = function

    def __call__(self, *args: Any) -> Any:
        with (monitored if sys.version_info >= (3, 12) else traced)(self):
            return self._function(*args)

    @property
    def notes(self) -> tuple[str, ...]:
        if self.gave_way:
            return (f"Loops and branches were not counted: {self.gave_way}.",)
        return (_NO_SOURCE,) if self.lacks_source else ()
