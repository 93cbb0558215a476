"""Waits for the program to import a module.

Programs set OMP_NUM_THREADS, CUDA_VISIBLE_DEVICES and `sys.path` before they import torch.
Importing it for them would make those lines come too late.
"""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def after_import(name: str, action: Callable[[], object]) -> None:
    """Call `action` once a module is imported, after the actions that were given earlier."""
    if name in sys.modules:
        action()
        return
    finders = (f for f in sys.meta_path if isinstance(f, _Finder) and f.name == name)
    if (finder := next(finders, None)) is None:
        sys.meta_path.insert(0, finder := _Finder(name))
    finder.actions.append(action)


class _Finder:
    """Wraps a module's loader. It stays until the module has run, as a look-up may not load it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.actions: list[Callable[[], object]] = []

    def find_spec(self, name: str, *search: Any) -> ModuleSpec | None:
        if name != self.name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]  # An earlier one may be asking us.
        specs = (finder.find_spec(name, *search) for finder in later)
        spec = next(filter(None, specs), None)
        if spec is not None and spec.loader is not None:
            self._follow(spec.loader)
        return spec

    def _follow(self, loader: Any) -> None:
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            vars(loader).pop("exec_module", None)
            execute(module)
            if self in sys.meta_path:
                sys.meta_path.remove(self)
                for action in self.actions:
                    action()

        loader.exec_module = exec_module
