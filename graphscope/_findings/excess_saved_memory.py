"""excess_saved_memory: lines that save far more than they produce, views that pin memory, and
tensors that raise the peak for nothing.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from graphscope._data.blocks import Waste
from graphscope._data.column import Floats
from graphscope._data.facts import LoneView
from graphscope._data.finding import Finding
from graphscope._data.ops import having
from graphscope._data.recording import Recording, typical_steps
from graphscope._data.step import Step
from graphscope._data.values import Mask
from graphscope._data.ways_to_fit import CURES, highest_step
from graphscope._data.words import share, size
from graphscope._findings.needs import FORWARD
from graphscope._findings.phrases import places
from graphscope._findings.sizes import largest_input, output_bytes, output_elements
from graphscope._findings.wiring import Wiring

NEEDS = (FORWARD,)

# Shares of the peak that freeing would save. Ordinary loops keep their logits, which are a few
# hundredths of it; a fifth decides which device a model needs.
_NOTABLE_SAVING, _SERIOUS_SAVING = 0.05, 0.2
_WASTES: dict[Waste, tuple[str, str]] = {
    "old outputs": (
        "the last iteration's outputs",
        "Nothing uses them, but they stay alive until this line replaces them.",
    ),
    "old gradients": (
        "the last update's gradients",
        "They are cleared only after the forward pass has made its activations.",
    ),
    "evaluation graphs": (
        "graphs built during evaluation",
        "eval() does not switch gradients off, and no backward pass used these graphs.",
    ),
}
# Less than a megabyte is never worth a rewrite, even in a model that is shrunk for a trial.
_NOTABLE_BYTES, _SERIOUS_BYTES = 1_000_000, 2_000_000
# Of all that the step saves.
_NOTABLE_SHARE, _SERIOUS_SHARE = 0.2, 0.5
# An ordinary layer with its activation saves up to twice what enters or leaves it.
_GREED = 3
# A result this many times the size of its inputs is a broadcast over pairs.
_SPREAD = 8
# A view of less than this part of its storage is a slip, and no split into a few parts.
_LOPSIDED = 16
# These enlarge their inputs by broadcasting or copying, where a matrix product would not.
_SPREADING = having("elementwise") | {"Repeat"}
_NEW_AXIS = {"Unsqueeze", "Expand", "Repeat", "View"}
_ELEMENTWISE = having("elementwise", "reduction")


def find(recording: Recording) -> Iterator[Finding]:
    steps = typical_steps(recording)
    for step in steps:
        if (step.saved_bytes or 0) >= _NOTABLE_BYTES:
            yield from _greedy_lines(step)
    all_saved = max((step.saved_bytes or 0 for step in steps), default=0)
    for view in recording.facts.of(LoneView):
        yield _lone_view(view, all_saved)
    yield from _held_for_nothing(recording)


def _held_for_nothing(recording: Recording) -> Iterator[Finding]:
    """Find what raises the run's highest peak although nothing is going to use it."""
    if (highest := highest_step(recording.steps)) is None or highest[1].ran_out_at is not None:
        return
    step, memory = highest
    for needless, held in memory.wasted():
        lower = replace(memory, blocks=memory.blocks.freed_after_use(needless.rows)).peak_bytes
        if needless.waste == "evaluation graphs":  # Training may be in other steps.
            peaks = (each.memory.phase_peaks() for each in recording.steps if each.memory)
            lower = max(lower, *(phases.get("backward", 0) for phases in peaks))
        saving = memory.peak_bytes - lower
        if saving >= max(_NOTABLE_BYTES, _NOTABLE_SAVING * memory.peak_bytes):
            is_serious = saving >= max(_SERIOUS_BYTES, _SERIOUS_SAVING * memory.peak_bytes)
            what, why = _WASTES[needless.waste]
            yield Finding(
                "excess_saved_memory",
                "warning" if is_serious else "note",
                f"{what} hold {size(held)} at the peak of {size(memory.peak_bytes)}, which would "
                f"be {size(lower)} without them",
                f"{CURES[needless.waste]}.",
                (needless.location,),
                why,
                step=step.index,
            )


def _greedy_lines(step: Step) -> Iterator[Finding]:
    """Set what each line of each module saves against the tensors that enter and leave it."""
    graph, labels = Wiring(step.nodes.structure), step.nodes.structure
    edges = labels.edges
    made = np.where(labels.is_leaf, 0, output_bytes(labels))
    spreading = _spreading(graph)
    units, unit = np.unique(_unit_keys(graph, spreading, made), return_inverse=True)
    crossing = unit[edges.source] != unit[edges.target]
    leaving, entering = (
        np.bincount(unit[side[crossing]], made[edges.source[crossing]], len(units))
        for side in (edges.source, edges.target)
    )
    # What a line saves beyond its own intermediates is its input, which was there anyway.
    held = np.nan_to_num(step.nodes.measures.saved_bytes)
    saved = np.bincount(unit, held)
    inner = np.bincount(edges.source, minlength=len(labels)) > 0
    leaving = leaving + np.bincount(unit, made * ~inner)
    inner[edges.source[crossing]] = False
    saved = np.minimum(saved, np.bincount(unit, made * inner))
    spread = np.zeros(len(units))
    np.maximum.at(spread, unit, made * spreading)

    border, total = np.maximum(leaving, entering), step.saved_bytes or 0
    greedy = saved >= _GREED * np.maximum(border, 1)
    lines = (units >> 32)[greedy]
    for line in np.unique(lines).tolist():
        mine = np.flatnonzero(greedy)[lines == line]
        amount, place = saved[mine].sum(), labels.location.values[line]
        if place and amount >= max(_NOTABLE_BYTES, _NOTABLE_SHARE * total):
            broadcast = bool((spread[mine] >= _SPREAD * border[mine]).any())
            serious = broadcast and amount >= max(_SERIOUS_BYTES, _SERIOUS_SHARE * total)
            yield Finding(
                "excess_saved_memory",
                "warning" if serious else "note",
                f"one line saves {size(amount)} for backward to produce "
                f"{size(leaving[mine].sum())}: {share(amount, step.saved_bytes)} of the total",
                "write it as a matrix product, torch.cdist or einsum, or checkpoint it."
                if broadcast
                else "use a fused operation where there is one, torch.compile, or a checkpoint.",
                (place,),
                "Broadcasting builds a large intermediate, which is kept until backward."
                if broadcast
                else "Each operation in it keeps its own intermediate until backward.",
                step=step.index,
                node=int(np.argmax(held * np.isin(unit, mine))),
            )


def _spreading(graph: Wiring) -> Mask:
    """Mark the nodes that broadcast over pairs.

    Data that needs no gradient is not in the graph, so a large result alone proves nothing: it
    takes an input that was given a new axis.
    """
    edges, sizes = graph.labels.edges, output_elements(graph.labels)
    widened = graph.where(_NEW_AXIS)
    widened[edges.target[widened[edges.source]]] = True
    # What expand() gives is as large as the result, but takes no memory.
    sizes_held = np.where(graph.where({"Expand"}), 0, sizes)
    enlarges = sizes >= _SPREAD * largest_input(graph.labels, sizes_held)
    return graph.where(_SPREADING) & widened & enlarges


def _unit_keys(graph: Wiring, spreading: Mask, made: Floats) -> NDArray[np.int64]:
    """Key each node by its line and module, or by those of the broadcast that it works on."""
    labels = graph.labels
    keys = labels.location.codes.astype(np.int64) << 32 | labels.module.codes
    edges, wide = labels.edges, spreading.copy()
    follows = (made[edges.source] >= _NOTABLE_BYTES) & graph.where(_ELEMENTWISE)[edges.target]
    for source, target in zip(edges.source[follows], edges.target[follows], strict=True):
        if wide[source]:
            keys[target], wide[target] = keys[source], made[target] >= made[source]
    return keys


def _lone_view(view: LoneView, all_saved: int) -> Finding:
    lopsided = view.storage_bytes >= max(_SERIOUS_BYTES, _LOPSIDED * view.view_bytes)
    matters = view.outlives_steps or view.storage_bytes >= _SERIOUS_SHARE * all_saved
    return Finding(
        "excess_saved_memory",
        "warning" if lopsided and matters else "note",
        f"a view of {size(view.view_bytes)} keeps {size(view.storage_bytes)} alive",
        "clone() the slice.",
        places(view.location),
        "A slice shares the memory of the whole tensor, which nothing else needs any more.",
    )
