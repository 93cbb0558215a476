"""Sets an interpreter up for a trial, before the program's first line runs."""

import faulthandler
import pickle
import random
import signal
import sys
import warnings
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

from graphscope._run.imports import after_import
from graphscope._run.orders import Orders
from graphscope._run.own_imports import OwnImports

_SEED = 1_618_033_988

_is_untouched: dict[str, Callable[[], bool]] = {}
"""For each generator that still runs on our seed, a test that nothing was drawn from it."""


def prepare(orders: Orders) -> None:
    """Turn on stack dumps, point imports at the revision, and seed the generators if ordered."""
    faulthandler.enable()
    if sys.platform != "win32":  # Shows where a program that stalls is waiting.
        faulthandler.register(signal.SIGURG, all_threads=False)
    # It frees the shared memory of killed processes, and would blame the program for the leak.
    warnings.filterwarnings("ignore", "resource_tracker: There appear")
    if orders.tree and orders.working_tree:
        OwnImports(Path(orders.tree), Path(orders.working_tree)).redirect()
        # A bisection changes files faster than their compiled copies can tell.
        sys.dont_write_bytecode |= orders.tree == orders.working_tree
    if orders.is_seeded:
        # Each is seeded as it is loaded, so that a seed of the program's comes later, and wins.
        _seed(random.__name__)
        after_import("numpy.random", lambda: _seed("numpy.random"))
        after_import("torch", _seed_torch)


def generators_on_our_seed() -> tuple[str, ...]:
    """Name the generators that the program has drawn from without seeding them itself."""
    return tuple(name for name, test in _is_untouched.items() if not test())


def generator_state(generator: str) -> object:
    """Return the state of a module's global generator, in a form that can be compared."""
    module = sys.modules[generator]
    if generator == "torch":
        return module.get_rng_state().numpy().tobytes()
    return module.getstate() if generator == "random" else pickle.dumps(module.get_state())


def _seed(name: str) -> None:
    """Seed a module's generator, and notice when the program seeds it again."""
    module: Any = sys.modules[name]
    seed = module.seed
    seed(_SEED)
    first = generator_state(name)
    _is_untouched[name] = lambda: generator_state(name) == first

    @wraps(seed)
    def seed_again(*args: Any, **kwargs: Any) -> None:
        _is_untouched.pop(name, None)
        seed(*args, **kwargs)

    module.seed = seed_again


def _seed_torch() -> None:
    """Seed torch. It remembers its seed, so a later one of the program's shows by itself."""
    torch = sys.modules["torch"]
    torch.manual_seed(_SEED)
    first = generator_state("torch")
    _is_untouched["torch"] = lambda: (
        torch.initial_seed() != _SEED or generator_state("torch") == first
    )
