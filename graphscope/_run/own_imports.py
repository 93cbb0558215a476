"""Makes a program import the code of its own revision, and checks that it did.

An editable install, or a PYTHONPATH, points every interpreter at the working tree.
"""

import inspect
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any


class OwnImports:
    """An import finder that leads from `working_tree` to the revision checked out in `tree`."""

    def __init__(self, tree: Path, working_tree: Path) -> None:
        self._tree, self._working_tree = tree, working_tree

    def redirect(self) -> None:
        sys.path[:] = [str(self._counterpart(entry) or entry) for entry in sys.path]
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Find the revision's version of a package that another finder would take from elsewhere.

        Some editable installs add a finder, and nothing to `sys.path`.
        """
        if path is not None or PathFinder.find_spec(name) is not None:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, None, target) for finder in others)), None)
        if spec is None or not spec.has_location or not (own := self._counterpart(spec.origin)):
            return None
        folder = own.parent.parent if own.stem == "__init__" else own.parent
        return PathFinder.find_spec(name, [str(folder)])

    def problem(self) -> str | None:
        """Describe a loaded module that is not the revision's own, if there is one."""
        for name, module in list(sys.modules.items()):
            # Lazy modules import things when they are asked for an attribute.
            file = inspect.getattr_static(module, "__file__", None)
            if not isinstance(file, str) or name.partition(".")[0] in ("graphscope", "torch"):
                continue
            if self._counterpart(file):
                return (
                    f"it imported `{name}` from the working tree ({file}), not from its own "
                    "revision. Look for an absolute path in sys.path, or a link"
                )
            if (
                "." not in name
                and name not in sys.stdlib_module_names
                and self._is_installed_copy(name, Path(file))
            ):
                return (
                    f"it imported `{name}` from an installed copy ({file}), not from its own "
                    "revision. Install the package with `pip install --editable .` instead"
                )
        return None

    def _counterpart(self, path: str | None) -> Path | None:
        """Return the revision's path for one of the working tree, unless both trees share it."""
        real = Path(path or "").resolve()
        if real.is_relative_to(self._tree) or not real.is_relative_to(self._working_tree):
            return None
        own = self._tree / real.relative_to(self._working_tree)
        return None if own.resolve() == real else own

    def _is_installed_copy(self, name: str, file: Path) -> bool:
        packages = (self._tree / folder / name / "__init__.py" for folder in ("", "src"))
        own = [package.resolve() for package in packages if package.exists()]
        is_installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
        is_outside = not file.resolve().is_relative_to(self._tree)
        return bool(own) and file.resolve() not in own and (is_installed or is_outside)
