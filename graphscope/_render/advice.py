"""Words advice for its reader: as Python arguments, or on the command line as flags."""

import re
from contextvars import ContextVar

on_command_line = ContextVar("on_command_line", default=False)
"""Set while a command prints or saves a result."""

_FLAGS = {
    r"\b(ops|gradients|values|memory)=True(?: or --\1)?": r"--\1",
    r'\b(focus|depth)=(?=")': r"--\1 ",
    r"\b(focus|depth)=(?!\w)": r"--\1",
    r"\bmax_nodes=": "--max-nodes",
    r"gs\.compare\(\)": "`graphscope compare`",
    r"; gs\.idle_penalty\(\)[^.]*": "",
}


def worded(advice: str) -> str:
    """Return a note as it is, or on the command line with flags in place of Python."""
    for python, flag in _FLAGS.items() if on_command_line.get() else ():
        advice = re.sub(python, flag, advice)
    return advice
