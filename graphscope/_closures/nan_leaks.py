"""Finds where `where` lets a NaN out of the arm that it did not take.

It sends that arm a gradient of zero. If the arm's derivative is infinite or NaN there, the product
is NaN, and is added to the gradient of the arm that was taken.
"""

from graphscope._closures.arguments import Arguments
from graphscope._closures.evaluation import Evaluation
from graphscope._closures.nesting import measuring
from graphscope._closures.trees import tensors_of
from graphscope._closures.trial import Trial
from graphscope._data.facts import NonFiniteStep
from graphscope._data.finding import Finding
from graphscope._data.nodes import Node
from graphscope._data.non_finite import first_bad_node
from graphscope._data.ops import LEAF
from graphscope._record import record

_WHERE = "WhereBackward0"


def has_nan(tree: object) -> bool:
    """Return whether any tensor in a tree holds a NaN."""
    return any(tensor.to_dense().isnan().any() for tensor in tensors_of(tree))


def nan_finding(trial: Trial) -> Finding:
    """Explain the NaN in a trial's gradients, by recording it once more."""
    recording = record(gradients=True)
    with measuring(), recording, recording.step():
        evaluation = Evaluation(trial.function, Arguments(trial.args))
        evaluation.pull(trial.cotangent.seeds(evaluation.output))
    nodes = recording.steps[-1].nodes
    # A NaN in the output shows that the arm which was taken has one.
    for bad in () if has_nan(evaluation.output) else recording.facts.of(NonFiniteStep):
        for masked in bad.masked:
            if (mask := nodes[masked.mask]).op == _WHERE:
                return _leak(trial, nodes[masked.row], mask)
    return _plain(trial, first_bad_node(nodes))


def _leak(trial: Trial, origin: Node, where: Node) -> Finding:
    return Finding(
        "nan_gradient",
        "error",
        f"`where` leaks a NaN into the gradients of {trial.name!r} from the arm not taken",
        "make the input of that arm safe as well, as in "
        "torch.where(ok, f(torch.where(ok, x, 1)), other), or branch with a Python `if`.",
        tuple(dict.fromkeys(filter(None, (where.location, origin.location)))),
        f"Both arms are differentiated. The one not taken gets a zero, which {origin.op} "
        f"multiplies by a derivative that is not finite there. Seen at size {trial.size}.",
    )


def _plain(trial: Trial, origin: Node | None) -> Finding:
    return Finding(
        "nan_gradient",
        "error",
        f"the gradients of {trial.name!r} hold NaN at size {trial.size}",
        "keep the operation's input inside the range where its derivative is finite.",
        (origin.location,) if origin and origin.location else (),
        f"It first appears in {origin.op}."
        if origin and origin.op != LEAF
        else "It comes from adding up gradients.",
    )
