"""`make_dot()`: torchviz's function, for graphs of any depth."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import graphviz
import torch

from graphscope._capture import Walk, root_nodes, snapshot, unobserved, walk
from graphscope._data.column import Column
from graphscope._data.module_paths import owner
from graphscope._data.step import Step
from graphscope._interop.gv import FOLDED
from graphscope._render.layout import lay_out
from graphscope._render.pictures import picture

Tensors = tuple[torch.Tensor, ...]
NamedTensors = Mapping[str, torch.Tensor] | Iterable[tuple[str, torch.Tensor]]

# torchviz recurses once per level. Under a raised recursion limit, Python 3.10 would overflow the
# C stack at about twice this depth, and crash instead of raising RecursionError.
_DEEPEST = 10_000


def make_dot(
    var: torch.Tensor | Sequence[torch.Tensor],
    params: NamedTensors | None = None,
    show_attrs: bool = False,
    show_saved: bool = False,
    max_attr_chars: int = 50,
) -> graphviz.Digraph:
    """Draw the graph behind a tensor, as `torchviz.make_dot` does.

        gs.make_dot(loss, params=dict(model.named_parameters())).render("graph")

    The result is torchviz's own picture. Where the graph is too deep for torchviz, it is
    graphscope's, with loops and repeated blocks folded; the last three arguments then do nothing.

    Args:
        var: a tensor, or a tuple of them.
        params: names for the leaves.
        show_attrs: list each node's saved attributes.
        show_saved: draw the tensors that built-in nodes save.
        max_attr_chars: shorten the attributes to this width.
    """
    tensors, named = _tensors(var), _named(params)
    with unobserved():
        graph = walk(root_nodes(tensors))  # This also makes a deep graph safe to free.
    if _depth(graph) <= _DEEPEST:
        try:
            return _torchviz(tensors, named, show_attrs, show_saved, max_attr_chars)
        except RecursionError:
            pass
        except RuntimeError as problem:  # It reads saved tensors, which backward frees.
            reason = str(problem).partition(". ")[0]
            warnings.warn(
                f"torchviz failed, so the picture is graphscope's: {reason}", stacklevel=2
            )
    step = _with_names(snapshot(tensors), graph, named)  # type: ignore[arg-type]
    folded = PortableDigraph.of(picture(step))
    FOLDED[folded] = step
    return folded


def _tensors(var: object) -> Tensors:
    items = tuple(var) if isinstance(var, tuple | list) else (var,)
    if not items:
        raise ValueError("make_dot() needs at least one tensor, such as a loss")
    for item in items:
        if not isinstance(item, torch.Tensor):
            kind = type(item).__name__ if item is var else f"one that holds a {type(item).__name__}"
            raise TypeError(
                f"make_dot() takes a tensor or a tuple of them, not {kind}; "
                "pass the model's output tensor or the loss"
            )
    return items


def _named(params: NamedTensors | None) -> dict[str, torch.Tensor]:
    expected = "params must map names to tensors, as dict(model.named_parameters()) does"
    try:
        named = {} if params is None else dict(params)
    except (TypeError, ValueError):
        raise TypeError(f"{expected}, not be a {type(params).__name__}") from None
    for name, value in named.items():
        if not isinstance(value, torch.Tensor):
            raise TypeError(f"{expected}, but params[{name!r}] is a {type(value).__name__}")
    return named


def _depth(graph: Walk) -> int:
    depths = [1] * len(graph.nodes)
    for source, target in zip(
        graph.edges.source.tolist(), graph.edges.target.tolist(), strict=True
    ):
        depths[target] = max(depths[target], depths[source] + 1)
    return max(depths, default=0)


def _torchviz(*arguments: object) -> graphviz.Digraph:
    with warnings.catch_warnings():
        # It checks torch's version with distutils, which warns on import and on every use.
        warnings.filterwarnings("ignore", ".*distutils")
        import torchviz

        return PortableDigraph.of(torchviz.make_dot(*arguments))


def _with_names(step: Step, graph: Walk, named: Mapping[str, torch.Tensor]) -> Step:
    """Give the leaves their names from `params`. The walk and the step have the same rows."""
    by_id = {id(tensor): str(name) for name, tensor in named.items()}
    structure = step.nodes.structure
    parameters, modules = structure.parameter.tolist(), structure.module.tolist()
    for row, node in enumerate(graph.nodes):
        if name := by_id.get(id(getattr(node, "variable", None))):
            parameters[row], modules[row] = name, owner(name)
    structure = replace(structure, parameter=Column.of(parameters), module=Column.of(modules))
    return replace(step, nodes=replace(step.nodes, structure=structure))


class PortableDigraph(graphviz.Digraph):  # type: ignore[misc]
    """A graph that is drawn by the Graphviz inside pygraphviz where `dot` is not installed."""

    @classmethod
    def of(cls, graph: graphviz.Digraph) -> "PortableDigraph":
        portable = cls()
        portable.__dict__.update(graph.__dict__)
        return portable

    def pipe(
        self, format: str | None = None, *args: Any, encoding: str | None = None, **kwargs: Any
    ) -> Any:
        try:
            return super().pipe(format, *args, encoding=encoding, **kwargs)
        except graphviz.ExecutableNotFound:
            if (kwargs.get("engine") or self.engine) != "dot":
                raise
        image = self._drawn(format or self.format)
        return image.decode(encoding) if encoding else image

    def _render(self, engine: str, format: str, filepath: str, **options: Any) -> Any:
        """Draw the saved source. `render()` calls this before it cleans up."""
        try:
            return super()._render(engine, format, filepath, **options)
        except graphviz.ExecutableNotFound:
            if engine != "dot":
                raise
        target = Path(options.get("outfile") or f"{filepath}.{format}")
        target.write_bytes(self._drawn(format))
        return str(target)

    def _drawn(self, file_format: str) -> bytes:
        # The Graphviz in pygraphviz 2.0 can crash on a label whose first line is empty, which is
        # how torchviz labels every unnamed tensor.
        return lay_out(self.source.replace('label="\n', 'label=" \n'), file_format)
