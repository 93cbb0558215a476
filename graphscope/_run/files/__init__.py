"""Keeps a trial from changing the user's files. `guard.FileGuard` shows how to use it.

| File | Job |
|---|---|
| `guard.py` | Makes the scratch folder and the environment, outside the program |
| `overlay.py` | The view in which changes go to the scratch folder |
| `python_calls.py`, `libraries.py`, `commands.py` | Send the program's work through that view |
| `fence.py` | Has the kernel refuse whatever goes round it |
| `changes.py` | Notices what changed all the same |

Every Python process of a run imports this as it starts, so the rest is imported only when needed.
"""

import json
import os
import sys
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graphscope._run.files.overlay import Overlay

VARIABLE = "GRAPHSCOPE_FILES"
"""Tells each process of a trial where the copies go, and which folders are let through."""


def enter() -> None:
    """Divert this process's writes for good, if it is part of a trial. Twice does no harm."""
    if VARIABLE not in os.environ:
        return
    try:
        _diverted()
    except Exception as error:  # Python would report an error in its start-up, and then carry on.
        sys.exit(f"graphscope cannot guard your files, so the trial does not start: {error!r}")


def run_stand_in() -> None:
    """Act as the file command, such as `rm`, that this process's arguments name."""
    from graphscope._run.files.commands import stand_in

    stand_in(_diverted(), sys.argv[1], sys.argv[2:])


@cache
def _diverted() -> "Overlay":
    from graphscope._run.files.commands import divert_commands
    from graphscope._run.files.libraries import divert_libraries
    from graphscope._run.files.overlay import Overlay
    from graphscope._run.files.python_calls import PythonCalls

    overlay = Overlay(*json.loads(os.environ[VARIABLE]))
    PythonCalls(overlay).install()
    divert_libraries(overlay)
    divert_commands(overlay, inherited=(VARIABLE, "PYTHONPATH"))
    return overlay
