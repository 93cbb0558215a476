"""What a command line names: a script, a module or a command.

`run` executes a script or a module in its own process, as `python` does.
The public functions of `runpy` will not do. They put `__main__` and `sys.argv` back when the code
returns, which exit handlers and pickling threads notice, and they give a script another `__file__`.
"""

from __future__ import annotations

import builtins
import os
import pkgutil
import runpy
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from pathlib import Path
from types import CodeType, ModuleType, TracebackType
from typing import Any, Literal, cast

SCRIPT_SUFFIXES = (".py", ".pyw", ".pyc", ".pyz")

_OURS = Path(__file__).parent
_LONGEST_SHEBANG = 256


class NoProgram(ValueError):
    """The command line names nothing that can be run."""


@dataclass(frozen=True)
class Program:
    """A script, a module, or a command such as `torchrun`, with its arguments."""

    target: str
    arguments: list[str]
    kind: Literal["script", "module", "command"]

    @staticmethod
    def of(script: list[str], module: list[str] | None, *, must_exist: bool = True) -> Program:
        """Read the words after graphscope's own flags. `module` holds those after `-m`."""
        # argparse ends -m's share of the words at a "--", and leaves the rest to the script.
        words = script[script[:1] == ["--"] :] if module is None else module + script
        if not words:
            raise NoProgram("give a program, such as `train.py`, `-m package.train` or a command")
        if module is not None:
            return Program(words[0], words[1:], "module")
        if kind_of(words[0]) == "command":
            return Program(words[0], words[1:], "command")
        if must_exist and not Path(words[0]).exists():
            raise NoProgram(f"cannot run {words[0]}: there is no such file, nor such a command")
        return Program(words[0], words[1:], "script")

    @property
    def name(self) -> str:
        """A short name for its files. A command is known by the script that it is given."""
        if self.kind == "module":
            return self.target.rpartition(".")[2]
        scripts = [w for w in self.arguments if w.endswith(".py") and self.kind == "command"]
        return Path(scripts[0] if scripts else os.path.abspath(self.target)).stem  # noqa: PTH100

    def command(self, python: str) -> list[str]:
        """Return the words that start it in a new process."""
        launcher = {"script": [python], "module": [python, "-m"], "command": []}[self.kind]
        return [*launcher, self.target, *self.arguments]

    def run(self) -> None:
        main = sys.modules["__main__"] = ModuleType("__main__")
        if "__mp_main__" in sys.modules:  # What children of `multiprocessing` call it in pickles.
            sys.modules["__mp_main__"] = main
        vars(main).update(__builtins__=builtins, __annotations__={})
        sys.argv = ["-m" if self.kind == "module" else self.target, *self.arguments]
        code = self._module_code(main) if self.kind == "module" else self._script_code(main)
        exec(code, vars(main))

    def _module_code(self, main: ModuleType) -> CodeType:
        _search_first(Path.cwd())
        code = self._found_by(runpy._get_module_details, main, self.target)  # type: ignore[attr-defined]
        sys.argv[0] = main.__file__ or self.target
        return code

    def _script_code(self, main: ModuleType) -> CodeType:
        file = Path(self.target).absolute()
        if pkgutil.get_importer(str(file)) is not None:  # A folder or a zip archive.
            _search_first(file, always=True)
            return self._found_by(runpy._get_main_module_details, main)  # type: ignore[attr-defined]
        _search_first(file.resolve().parent)
        vars(main).update(__file__=str(file), __cached__=None)
        if file.suffix == ".pyc":
            main.__loader__ = compiled = SourcelessFileLoader("__main__", str(file))
            return cast(CodeType, compiled.get_code("__main__"))
        main.__loader__ = SourceFileLoader("__main__", str(file))
        # Given bytes, `compile` follows a BOM or a declared encoding, and any kind of line end.
        return compile(file.read_bytes(), str(file), "exec", dont_inherit=True)

    def _found_by(self, find: Callable[..., Any], main: ModuleType, *name: str) -> CodeType:
        """Find a module's code as `python` itself does, and give `main` its attributes."""
        try:
            _, spec, code = find(*name, NoProgram)
        except NoProgram as error:
            raise NoProgram(f"cannot run {self.target}: {error}") from None
        vars(main).update(
            __file__=spec.origin,
            __cached__=spec.cached,
            __loader__=spec.loader,
            __package__=spec.parent,
            __spec__=spec,
        )
        return cast(CodeType, code)


def kind_of(word: str) -> Literal["script", "command"] | None:
    """Return what the first word of a command line names, or None if it may be any other file."""
    path, first_line = Path(word), b""
    if path.suffix.lower() in SCRIPT_SUFFIXES or (path / "__main__.py").is_file():
        return "script"
    if path.is_file():
        with path.open("rb") as file:
            first_line = file.readline(_LONGEST_SHEBANG)
    # Some file systems call every file executable, so a recording is told by being a zip archive.
    is_executable = shutil.which(word) is not None and not first_line.startswith(b"PK")
    if first_line.startswith(b"#!") and (b"python" in first_line or not is_executable):
        return "script"
    return "command" if is_executable else None


def report_as_python_does(error: BaseException) -> None:
    """Print an exception that ended the program, without the frames that started it."""
    trace: TracebackType | None = error.__traceback__
    while trace and Path(trace.tb_frame.f_code.co_filename).is_relative_to(_OURS):
        trace = trace.tb_next
    sys.excepthook(type(error), error.with_traceback(trace), trace)


def _search_first(folder: Path, *, always: bool = False) -> None:
    """Put the program's folder where Python put graphscope's own."""
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = str(folder)
    elif always:
        sys.path.insert(0, str(folder))
