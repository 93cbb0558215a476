"""Words advice for its reader: as Python arguments, or on the command line as flags."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_FLAGS = {
    r"(?<= )(ops|gradients|values|memory)=True(?: or --\1)?": r"--\1",
    r"with forward=True": "without --no-forward",
    r'\b(focus|depth)=(?=")': r"--\1 ",
    r"\b(focus|depth)=(?!\w)": r"--\1",
    r"\bmax_nodes=": "--max-nodes",
    r"gs\.compare\(\)": "`graphscope compare`",
    # No command does what these advise.
    r"; gs\.idle_penalty\(\)[^.]*| To get them, [^.]*gs\.record\(model\):?`\.": "",
}
_wants_flags = ContextVar("wants_flags", default=False)


@contextmanager
def on_command_line() -> Iterator[None]:
    """Make `worded` give flags, while a command prints or saves its result."""
    token = _wants_flags.set(True)
    try:
        yield
    finally:
        _wants_flags.reset(token)


def worded(advice: str) -> str:
    """Return a note as it is, or on the command line with flags in place of Python."""
    for python, flag in _FLAGS.items() if _wants_flags.get() else ():
        advice = re.sub(python, flag, advice)
    return advice
