"""Notes the axes of softmaxes and transposes, which a step's graph does not show."""

from graphscope._capture.events import Pass
from graphscope._capture.graph.node_facts import axes_of
from graphscope._capture.log import Reducer
from graphscope._data.calls import Axes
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
