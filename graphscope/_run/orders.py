"""What each Python process of a program is to do. It travels in one environment variable."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

VARIABLE = "GRAPHSCOPE_RUN"
_STARTUP = str(Path(__file__).with_name("startup"))

TurnEnd = Literal["update", "backward", "grad"]
"""The kind of call that ends a cycle of a program's training loop."""


@dataclass(frozen=True)
class Orders:
    """What each Python process of a program is to record, and where that goes.

    Under `run` a process records into a file. In a trial it reports to the command instead.
    """

    arguments: dict[str, Any] = field(default_factory=dict)
    """The fields of `Options`, and `ignore`."""
    stop_after: int | None = None
    """End the program once so many steps are recorded."""

    # For `run`
    destination: dict[str, Any] = field(default_factory=dict)
    """The arguments of `Destination`."""
    first_process: int | None = None
    """The id of the process that the user started, whose file carries no rank or process id."""

    # For a trial
    port: int | None = None
    """Where the command listens, on the loopback interface."""
    key: str = ""
    """The secret that the command asks for. It also marks the processes of this trial."""
    seconds: float | None = None
    """The budget for training."""
    fewest_iterations: int = 0
    """How many iterations run even if the budget is spent."""
    shortens_epochs: bool = False
    is_seeded: bool = False
    """Whether the global random generators get graphscope's seed."""
    tree: str | None = None
    """The checkout to import from, in place of `working_tree`."""
    working_tree: str | None = None
    takes_turns: bool = False
    """Whether it is timed once the recording is over, pausing after each cycle of its loop."""
    turn_end: TurnEnd | None = None
    """If given, it takes turns from its start, and is not recorded first."""
    handover: str | None = None
    """The file of a pickled `Handover`, which is applied, and returned in the report."""
    traces_until: int | None = None
    """If given, the program's own lines are traced until it has made more updates than this."""
    seeks_first_draw: bool = False

    @staticmethod
    def of_this_process() -> Orders | None:
        text = os.environ.get(VARIABLE)
        return None if text is None else Orders(**json.loads(text))

    def added_to(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return an environment in which each new interpreter follows these orders."""
        entries = environment.get("PYTHONPATH")
        others = [e for e in entries.split(os.pathsep) if e != _STARTUP] if entries else []
        path = os.pathsep.join([_STARTUP, *others])
        return {**environment, VARIABLE: json.dumps(asdict(self)), "PYTHONPATH": path}
