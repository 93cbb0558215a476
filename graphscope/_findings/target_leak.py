"""target_leak: a model can read in its input the very targets that it is to predict."""

from collections.abc import Iterator

from graphscope._data.experiments import Leak, TargetView
from graphscope._data.finding import Finding
from graphscope._data.recording import Recording
from graphscope._findings.needs import BACKWARD
from graphscope._findings.phrases import places

NEEDS = (BACKWARD,)


def find(recording: Recording) -> Iterator[Finding]:
    for fact in recording.facts.of(TargetView):
        if fact.leak and fact.offset:
            yield _sees_ahead(fact, fact.leak)
        # Any other model that is given its targets is an autoencoder.
        elif fact.leak and (fact.is_causal or fact.is_scattered):
            yield _is_given(fact)


def _sees_ahead(fact: TargetView, leak: Leak) -> Finding:
    seen = (
        f"The targets are the inputs shifted by one along dim {leak.dim}, and changing input "
        f"{leak.source} moved the prediction at {leak.output}."
    )
    if not leak.is_direct:
        seen += " It passes through a summary of the sequence, which an autoencoder means to do."
    return Finding(
        "target_leak",
        "warning" if leak.is_direct else "note",
        f"`{fact.model}` sees the values that it is to predict",
        "let no position see a later one: mask attention, pad convolutions on the left only, and "
        "run recurrent layers in one direction.",
        places(*leak.locations[:3], fact.location),
        seen,
    )


def _is_given(fact: TargetView) -> Finding:
    return Finding(
        "target_leak",
        "warning",
        f"`{fact.model}` is given the tokens that it is to predict",
        "shift the targets by one: score the output at i against the token at i + 1."
        if fact.is_causal
        else "hide the scored tokens in the input.",
        places(fact.loss_at, fact.location),
        "Each target equals the input at its own position, and changing that input moved its "
        "prediction. The model only has to copy.",
    )
