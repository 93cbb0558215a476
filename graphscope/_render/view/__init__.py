"""The folded view of a step or a diff, which every picture is drawn from. It is plain data.

scene      the graph to draw; `merge` makes one from both sides of a diff
regions    adds the operations inside compiled regions to it
order      its operations in order, each with its parameters tucked in
split      cuts a range of the order into modules, `loops`, lines and stretches
group      the tree of those ranges, and the edges between them
folding    which groups are open, given the user's `options`
labels     what each group is called, from the `names` of what it holds
facts      what is known about each group
"""

from graphscope._render.view.folding import View, blamed_nodes, fold
from graphscope._render.view.group import Group, Link, links
from graphscope._render.view.scene import Mark, Scene

__all__ = ["Group", "Link", "Mark", "Scene", "View", "blamed_nodes", "fold", "links"]
