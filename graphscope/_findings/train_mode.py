"""train_mode: a model is evaluated while dropout is on, or while its batch statistics move."""

from collections.abc import Iterator

from graphscope._data.finding import Finding
from graphscope._data.recording import Recording
from graphscope._data.training import ModelCalls
from graphscope._findings.histories import Histories, histories
from graphscope._findings.needs import BACKWARD, FORWARD
from graphscope._findings.phrases import places

NEEDS = (BACKWARD, FORWARD)


def find(recording: Recording) -> Iterator[Finding]:
    lines = recording.facts.of(ModelCalls)
    # A program that anywhere samples from its dropout, for an uncertainty, means it to be on.
    sampled = {line.dropout_at for line in lines if line.sampled and not line.trained}
    run = histories(recording)
    reported = set()
    for line in filter(_is_evaluation, lines):
        has_dropout = line.dropout_at is not None and line.dropout_at not in sampled
        effects = ["with dropout on"] * has_dropout
        effects += ["while its batch statistics are updated"] * line.updates_statistics
        if not effects or line.sampled or (line.scored_at or line.exported_at) in reported:
            continue
        reported.add(line.scored_at or line.exported_at)
        if line.is_training:
            switches = [e for e in run.of_kind("train") if e.parameters & line.parameters]
            cause = "The model is in training mode"
            fix = "call eval() before the evaluation, and train() after it."
            where = [line.location, line.scored_at, *(e.location for e in switches[-1:])]
        else:
            cause = "The model is in eval mode, but this part of it does not follow that"
            fix = (
                "pass training=self.training, or a dropout rate of 0 in eval mode. Make layers in "
                "__init__, and keep several in an nn.ModuleList."
            )
            where = [line.dropout_at, line.location, line.scored_at]
        harms = ["each run gives another score, and a worse one"] * has_dropout
        harms += ["the held-out data leaks into the model"] * line.updates_statistics
        yield Finding(
            "train_mode",
            "warning",
            f"the model is evaluated {' and '.join(effects)}",
            fix,
            places(*where),
            f"{cause}, so {', and '.join(harms)}.",
            step=line.step,
        )
    yield from (_left_training(line) for line in lines if _is_loaded_to_predict(line, run))


def _is_loaded_to_predict(line: ModelCalls, run: Histories) -> bool:
    """Say whether it runs a loaded model that trains nothing and is still in its initial mode."""
    has_effect = line.is_training and (line.dropout_at or line.updates_statistics)
    is_loaded = line.parameters & run.touched("loaded")
    is_untouched = not line.parameters & (run.held | run.touched("train", "backward"))
    is_other_use = line.trained or line.sampled or _is_evaluation(line)
    return bool(has_effect and is_loaded and is_untouched and not is_other_use)


def _left_training(line: ModelCalls) -> Finding:
    """Give a note, since some generators, such as pix2pix, predict in training mode on purpose."""
    effects = ["dropout is on"] * bool(line.dropout_at)
    effects += ["batch norm uses each batch's figures"] * line.updates_statistics
    return Finding(
        "train_mode",
        "note",
        "a loaded model predicts in training mode",
        "call eval() after loading it.",
        places(line.location, line.exported_at),
        f"A state dict holds no mode, so {', and '.join(effects)}.",
        step=line.step,
    )


def _is_evaluation(line: ModelCalls) -> bool:
    """Say whether its results are compared with targets, and never train anything.

    With a graph and in training mode, that could be a term that joins the loss later.
    """
    is_certain = not (line.builds_graph and line.is_training) or line.over_loader
    # A metric may be computed outside torch, but so may an agent's action or a preview.
    is_scored = line.scored_at or (line.exported_at and line.over_loader)
    return bool(is_scored) and not line.trained and is_certain
