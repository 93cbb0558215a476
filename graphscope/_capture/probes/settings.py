"""Notes settings that a step's graph does not show: the axes of softmaxes, and limits of clips."""

from collections.abc import Iterator, Sequence

from torch import Tensor

from graphscope._capture.events import Context, Pass, Probe
from graphscope._capture.graph.names import ParameterName
from graphscope._capture.graph.node_facts import axes_of
from graphscope._capture.log import Reducer
from graphscope._data.calls import Axes
from graphscope._data.facts import Fact, NormClip
from graphscope._data.location import Location
from graphscope._data.ops import having

# Enough for each network of a GAN, and each task of a loop that takes them in turns.
_PASSES_WITH_AXES = 8
_SOFTMAXES, _ALONG_AXES = having("softmax"), having("softmax", "transposes")


class SoftmaxAxes(Reducer):
    """Reads the axes off the nodes of the first passes that have a softmax."""

    gives = "findings about the axis of a softmax"

    def before_pass(self, run: Pass) -> None:
        if len(self.found) < _PASSES_WITH_AXES and run.graph.kinds_of(_SOFTMAXES):
            positions, nodes = zip(*run.graph.nodes_of(_ALONG_AXES), strict=True)
            rows = tuple(run.rows[list(positions)].tolist())
            self.found[len(self.found)] = Axes(run.draft.index, rows, tuple(map(axes_of, nodes)))


class Clips(Probe):
    """Notes the limit and the parameters of the first `clip_grad_norm_` on each line."""

    gives = "the lines that call clip_grad_norm_"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._clips: dict[Location | None, tuple[float, list[ParameterName | None]]] = {}

    def gradients_clipped(self, parameters: Sequence[Tensor], limit: object) -> None:
        if self.context.options.gradients and isinstance(limit, int | float):
            place = self.context.lines.here()
            if place not in self._clips:
                self._clips[place] = limit, list(map(self.context.names.parameter, parameters))

    def facts(self) -> Iterator[Fact]:
        for place, (limit, names) in self._clips.items():
            yield NormClip(place, float(limit), tuple(name.path for name in names if name))
