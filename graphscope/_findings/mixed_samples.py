"""mixed_samples: what a model gives for one sample depends on the others in its batch.

Much mixing is meant: batch statistics, tables of all pairs, messages along a graph's edges. So a
warning needs a call that takes the samples for something else: time, classes, or another layout.
"""

from collections.abc import Iterator

from graphscope._data.experiments import Leak, Mixing, Untested
from graphscope._data.finding import Finding
from graphscope._data.recording import Recording
from graphscope._data.words import dimensions
from graphscope._findings.needs import BACKWARD
from graphscope._findings.phrases import places

NEEDS = (BACKWARD,)

_SEQUENCE_LAYERS = {
    **dict.fromkeys(("rnn_tanh", "rnn_relu"), "An RNN"),
    "gru": "A GRU",
    "lstm": "An LSTM",
    "multi_head_attention_forward": "An attention layer",
}
_RESHAPES = frozenset({"view", "reshape", "view_as", "reshape_as", "unflatten"})
_MEANT = ("batch_norm", "item", "index", "scatter", "gather")
_SOFTMAXES = frozenset({"softmax", "log_softmax", "softmin"})


def find(recording: Recording) -> Iterator[Finding]:
    for fact in recording.facts.of(Mixing):
        if not fact.leaks or fact.only_in_training:
            continue
        mistakes = [m for leak in fact.leaks if (m := _mistake(leak, fact.knows_samples))]
        leak = fact.leaks[0]
        message = f"`{fact.model}` mixes the samples of a batch"
        seen = f"Changing sample {leak.source} moved the output for sample {leak.output}."
        locations = places(*leak.locations[:3], fact.location)
        if len(mistakes) == len(fact.leaks):
            why, fix = mistakes[0]
            yield Finding("mixed_samples", "warning", message, fix, locations, f"{why} {seen}")
        elif fact.knows_samples and _is_unexplained(leak):
            fix = "unless predictions should depend on the batch, check the axes on this line."
            yield Finding("mixed_samples", "note", message, fix, locations, seen)
    for untested in recording.facts.of(Untested):
        if untested.question == "mixing":
            yield Finding(
                "mixed_samples",
                "note",
                f"`{untested.subject}` could not be tested for leaks: {untested.reason}",
                "call gs.check_dependence() on a small copy of the model.",
                untested.locations,
            )


def _mistake(leak: Leak, knows_samples: bool) -> tuple[str, str] | None:
    """Return what the call took the samples for, and the fix, if no design explains it."""
    if leak.call in _SEQUENCE_LAYERS:
        # Without a loader to tell, a lone sequence looks just like a batch.
        is_batched = len(leak.given) == 3 and min(leak.given[:2]) > 1
        if knows_samples or is_batched:
            return (
                f"{_SEQUENCE_LAYERS[leak.call]} takes the samples for the steps of a sequence.",
                "make the layer's batch_first agree with its input: True for (batch, time, ...).",
            )
    elif leak.call in _RESHAPES and leak.length in leak.made[:2]:
        shapes = f"from {dimensions((leak.given,))} to {dimensions((leak.made,))}"
        return (
            f"{leak.call}() {shapes} deals each sample's values out among several.",
            "reorder axes with permute() or transpose(), since a reshape keeps the values' order.",
        )
    elif leak.call in _SOFTMAXES and knows_samples:
        return f"{leak.call}() normalises over the samples.", "give it the dim of the classes."
    return None


def _is_unexplained(leak: Leak) -> bool:
    """Return whether the call is no batch norm, no table of all pairs, and no choice by index."""
    is_table = leak.made.count(leak.length) > 1
    return not (is_table or any(word in (leak.call or "") for word in _MEANT))
