"""Where a finding has a choice of words, each is chosen by what was seen."""

from dataclasses import replace

from graphscope._data.batches import Batches
from graphscope._data.experiments import Derivative, InputDerivative, Leak, Slope, TargetView
from graphscope._data.facts import (
    OPTIMIZER,
    Cut,
    Failure,
    Growth,
    Overwrite,
    Parameter,
    Recompilation,
    Rounding,
)
from graphscope._data.location import Location
from graphscope._findings.phrases import places, subject, verb
from tests.findings.made_up import HERE, LEAVES, THERE, cases, found, log, optimizer


def check_words(kind, expected, *facts):
    """Assert that the one finding holds these words, and none that is marked with a minus."""
    (finding,) = found(kind, *facts)
    text = " ".join([finding.message, finding.explanation, finding.fix])
    for words in expected.split("|"):
        assert (words.removeprefix("-") in text) != words.startswith("-"), text


@cases(
    ("fc.bias", "`fc.bias`"),
    ("?", "a scalar"),
    ("scale fc.bias", "2 parameters (`scale` and `fc.bias`)"),
    ("? fc.bias", "2 parameters"),
    ("fc.weight fc.bias", "2 parameters of `fc`"),
    ("0.weight 0.bias", "2 parameters of layer `0`"),
    ("0.weight 1.weight", "2 parameters of layers `0` and `1`"),
    ("net.a.w net.b.w", "2 parameters of `net.a` and `net.b`"),
    ("net.a.w net.b.w net.c.w net.d.w", "4 parameters of `net`"),
    ("a.w b.w c.w d.w", "4 parameters of `a`, `b`"),
)
def test_parameters_are_named_by_the_modules_that_hold_them(change, expected):
    names = change.split()
    parameters = [Parameter(name.strip("?") or None, (), name.rpartition(".")[0]) for name in names]
    named = subject(parameters)
    assert named.startswith(expected) if change.startswith("a.w") else named == expected
    assert verb(parameters, "is", "are") == ("is" if len(names) == 1 else "are")


def test_a_finding_shows_its_first_four_lines():
    lines = [Location("train.py", number) for number in range(9)]
    assert places(None, lines[0], *lines) == tuple(lines[:4])


@cases(
    ({"written_by": OPTIMIZER}, "optimizer.step() changed a weight|before the step"),
    ({"written_by": "add_", "is_weight": True}, "+= or add_() changed a weight|-before the step"),
    ({"written_by": "relu_"}, "relu_() wrote into a tensor"),
    ({}, "something wrote into a tensor"),
)
def test_who_wrote_into_a_saved_tensor(change, expected):
    failure = Failure("modified", HERE, "MulBackward0", **change)
    check_words("inplace_modified", expected, failure)
    assert found("inplace_modified", failure)[0].locations == (HERE,)


@cases((True, "the sum of the losses"), (False, "a value to carry over"))
def test_the_fix_for_a_stale_graph(change, expected):
    failure = Failure("freed", HERE, made_at=(HERE,), is_second_loss=change)
    check_words("stale_graph", expected, failure)


@cases(
    (("number", False), "only logged"),
    (("number", True), "-only logged"),
    (("copy", False), "-only logged"),
)
def test_only_numbers_that_were_not_seen_to_come_back_may_just_be_logged(change, expected):
    cut = Cut(change[0], "call", (HERE,), LEAVES[:1], certain=change[1], reaches_loss=True)
    check_words("graph_cut", expected, LEAVES[0], cut)


@cases(
    ({"first_used_at": HERE}, "nothing computed from it reaches"),
    ({}, "in no backward graph"),
    ({"module_called": True}, "never used it"),
    ({"module_called": False}, "never called"),
    (
        {"reached": True, "kept_gradient": True, "optimizer": None, "made_in_forward": True},
        "inside forward()",
    ),
)
def test_why_a_parameter_is_unused(change, expected):
    learner = Parameter("b", (4,), reached=True, optimizer="stepped")
    unused = replace(LEAVES[0], **{"optimizer": "stepped"} | change)
    check_words("unused_parameter", expected, learner, unused)


@cases(
    ({"nodes_per_step": 3}, "by 3 nodes a step|-retain_graph"),
    ({"nodes_per_step": 3, "bytes_per_step": 2000}, "by 3 nodes and 2 kB of tensors a step"),
    ({"retained_at": THERE}, "with every step|remove retain_graph"),
)
def test_how_history_grows(change, expected):
    check_words("graph_growth", expected, Growth(True, (HERE,), 5, 5, False, True, **change))


@cases(
    (("bfloat16", 0), "none of the elements|keep the weights in float32"),
    (("float32", 0.01), "at most 1% of the elements|raise the learning rate"),
)
def test_how_updates_are_rounded_away(change, expected):
    fact = Rounding(LEAVES[0], change[0], (HERE,), 0, 3, 100, change[1], gradient_norm=1)
    check_words("lost_update", expected, fact)


@cases(
    (("size mismatch at index 0", False), "dynamic=True|-its limit"),
    (("count == 3", True), "keep what changes in a tensor|its limit"),
)
def test_why_a_function_is_compiled_again(change, expected):
    facts = [Recompilation(step, "f", HERE, change[0], 1.0, change[1]) for step in range(3)]
    check_words("recompilation", expected, *facts)


@cases((True, "set_epoch"), (False, "seed once"))
def test_the_fix_for_a_repeated_order(change, expected):
    indices = tuple(range(12)), (12,)
    epoch = Batches(HERE, 0, indices, (), trains=True, shuffler="Sampler", has_set_epoch=change)
    check_words("repeated_data", expected, epoch, epoch)


@cases((True, "-a summary"), (False, "a summary"))
def test_a_leak_through_a_summary_is_said_to_be_one(change, expected):
    leak = Leak(0, 8, 0, 1, (HERE,), "lstm", (8, 5), (8, 5), is_direct=change)
    check_words("target_leak", expected, TargetView("model", HERE, THERE, 1, leak))


@cases(((2, 1), "Along the gradient that it gives its input"), ((1, 2), "a random direction"))
def test_along_which_direction_a_backward_is_wrong(change, expected):
    wrong = InputDerivative(0, *(Slope(1, slope) for slope in change), 0, False, False, False)
    check_words("wrong_gradient", expected, Derivative("F", (HERE,), (wrong,), False, True))


@cases((None, ()), (replace(HERE, callers=(THERE,)), (HERE, THERE)))
def test_an_overwritten_tensor_is_shown_with_the_caller_of_the_line_that_saved_it(change, expected):
    assert found("wrong_gradient", Overwrite(0, "Mul", change))[0].locations == expected


@cases(
    (("update_order", "cleared:b backward:a step:a " * 3), [2, 1, 0]),
    (("unwanted_gradient", "backward:a step:a frozen:a step:a:frozen"), [2, 3]),
    (("unwanted_gradient", "frozen:a train:a statistics_updated:a:graph"), [0, 1]),
)
def test_which_events_a_mistake_in_the_log_points_at(change, expected):
    events = log(change[1])
    (finding,) = found(change[0], events, optimizer(built_at=None))
    assert finding.locations == tuple(events.events[n].location for n in expected)
