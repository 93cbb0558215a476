"""Gets into each Python process of a program, and has it follow the program's `Orders`.

A new interpreter arrives through `startup/sitecustomize.py`, and a child of `multiprocessing`
through a patch that it inherits or is given there.
"""

import atexit
import os
import sys
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING, Any

from graphscope._run import files
from graphscope._run.destination import Destination
from graphscope._run.orders import VARIABLE, Orders
from graphscope._run.session import Session

if TYPE_CHECKING:
    from graphscope._run.worker import Worker

# The processes of these packages load data or compile, and never train.
_HELPERS = ("torch.utils.data.", "torch._inductor.")


_bootstrap = BaseProcess._bootstrap  # type: ignore[attr-defined]
_role: "Session | Worker | None" = None


def pass_on(orders: Orders) -> None:
    """Have this process's future children follow the orders."""
    cancel_orders()
    os.environ.update(orders.added_to(os.environ))
    BaseProcess._bootstrap = _following_bootstrap  # type: ignore[attr-defined]


def cancel_orders() -> None:
    """Let a graphscope command that is itself part of a recorded program do its own recording."""
    if _role is not None:
        _role.give_way()
    os.environ.pop(VARIABLE, None)


def follow_orders() -> None:
    """Guard and record an interpreter that is starting, as its environment says.

    The interpreters of `multiprocessing` wait until they know their job.
    """
    files.enter()
    if (orders := Orders.of_this_process()) is None:
        return
    if orders.port is not None:
        from graphscope._run.preparation import prepare

        prepare(orders)
    BaseProcess._bootstrap = _following_bootstrap  # type: ignore[attr-defined]
    if not any("from multiprocessing." in word for word in sys.orig_argv):
        role = _start(orders, None)
        atexit.register(lambda: role.finish(_uncaught_exception()))


def _following_bootstrap(process: Any, *args: Any, **kwargs: Any) -> Any:
    """Run a child of `multiprocessing` under the orders. Such a child runs no exit handlers."""
    home = getattr(getattr(process, "_target", None), "__module__", None) or ""
    if (orders := Orders.of_this_process()) is None or home.startswith(_HELPERS):
        return _bootstrap(process, *args, **kwargs)
    role = _start(orders, process._args[1] if home == "torch.multiprocessing.spawn" else None)
    code = _bootstrap(process, *args, **kwargs)
    role.finish(f"the process ended with exit code {code}" if code else None)
    return code


def _start(orders: Orders, rank: int | None) -> "Session | Worker":
    global _role
    if orders.takes_turns:
        from graphscope._run.worker import Worker

        _role = Worker(orders)
    elif orders.port is not None:
        from graphscope._run.trial_session import TrialSession

        _role = TrialSession(orders)
    else:
        is_child = os.getpid() != orders.first_process
        _role = Session(orders, Destination(**orders.destination, is_child=is_child, rank=rank))
    _role.start()
    return _role


def _uncaught_exception() -> str | None:
    kind = getattr(sys, "last_type", None)
    return kind and f"the program ended with {kind.__name__}"
