"""Each exception and threshold of the rules that follow a graph, on made-up steps.

`made_up.step` says how a graph is spelled. A comment names the program that a row stands for.
"""

import math
from dataclasses import replace

import numpy as np
import pytest

from graphscope._data.calls import Axes, CallSite, Measured, Operand
from graphscope._data.column import Column
from graphscope._data.facts import (
    IgnoredGradient,
    LoneView,
    Masked,
    NonFiniteStep,
    Norms,
    Pairing,
    Parameter,
    Probabilities,
)
from graphscope._data.step import with_measures
from graphscope._data.structure import line_columns
from graphscope._data.training import ModelCalls
from graphscope._findings.gradient_paths import Gradients
from graphscope._findings.sizes import largest_input, output_bytes
from graphscope._findings.wiring import Wiring
from tests.findings.made_up import HERE, THERE, cases, found, log, severities, step


def relabelled(original, **columns):
    structure = replace(original.nodes.structure, **columns)
    return replace(original, nodes=replace(original.nodes, structure=structure))


def without_lines(original):
    return relabelled(original, **line_columns([None] * len(original.nodes)))


@cases(
    ("a=100 Add=11 Mm(0)=5", [0, 1]),
    ("a=100 Add=9 Mm(0)=5", [0, 2]),
    ("a=100 Add=9", [0, 1]),
    ("a Mm=0 Mm(0)=nan", [0]),
)
def test_a_gradient_is_followed_to_a_node_that_can_have_sent_it(change, expected):
    made = step(change)
    assert Gradients(made, Wiring(made.nodes.structure)).path(0) == expected


# dead_gradient

FADING = "=1e-7 Mm=1e-7 Mm=1e-6 Mm=1e-5 Mm=1e-4 Mm=1e-3 Mm=0.1"


def dead(text, healthy=1, **fields):
    """Judge four steps of a graph whose sum is added to a sound parameter."""
    made = step(f"{text} Sum[] sound[]={healthy} Add(-2,-1)[]", **fields)
    names = [node.parameter for node in made.nodes if node.parameter]
    facts = (Parameter(name, (4, 4), optimizer="stepped") for name in names)
    return found("dead_gradient", *facts, steps=[made] * 4)


@cases(
    ("a=0 Mm=0 Tanh", "warning"),
    ("a=0 Mm=0:half Tanh", ""),  # A scaler may yet lift it above float16's smallest.
    ("a=0 Mm=0:half Round", "warning"),
    ("a=0 Mm[0x4]=0 Tanh", ""),  # An expert that is given no tokens.
    ("a=0 Add", ""),  # A bias that cancels.
    ("a=0 Mm=0 Add", "warning"),
    ("a=0 Sub=0 Relu Pow", "note"),  # A margin that is kept.
    ("a=0 Sub=0 Round Pow", "warning"),
    ("a=0 Mm=0 Mul Mm", "note"),  # A weight of zero.
    ("a=0 Mm=0 Mul:saves", "note"),  # A mask for a term that has no labels yet.
    ("a=0 Mm=0 Mul:saves Mm", "warning"),
    ("a=0 Mm=0 b Where(1,2)", "note"),
    ("a=0 Mm=0 b=0 Mul(1,2)", "warning"),
    ("a=0 Mm=0 b Mul(1,2)", ""),  # A gate that starts at zero, and learns.
    ("a=0 Mm=0 b Div(1,2)", ""),
    ("a=0 Mm=0 Norm Div(1,2)", "warning"),  # x / x.norm() over one element.
    ("a=0 Mm=0 b Add(1,2) Mul(1,3)", ""),
    ("a=0 Mm=0 Round b=0 Mm=0 Tanh Add(2,5)", "warning warning"),
)
def test_when_a_gradient_of_zero_is_a_fault(change, expected):
    assert " ".join(finding.severity for finding in dead(change)) == expected


@cases(
    ("a=1e-7 Mm=1e-7 Add", "warning"),
    ("a=1e-7 Add Softmax", ""),  # A bias before a softmax gets only rounding error.
    ("a=1e-7 Mm=1e-7 Norm Div(1,2)", "warning"),
    ("a=1e-7 Mm=1e-7 Sin Mul(1,2)", ""),  # A small factor.
    ("a=1e-6 Mm=1e-4 NativeLayerNorm=10", "warning"),
    ("a=1e-7 Mm=nan", ""),
    (f"a{FADING}", "warning"),
    (f"a{FADING} b{FADING} Add(6,13)", "warning"),
    (f"a[4]{FADING}", ""),  # Only weights are judged, since a bias shares their fate.
    ("a=1e-7 Mm=1e-4 Mm=2e-4 Mm=4e-4 Mm=8e-4 Mm=2e-3 Mm=4e-3 Mul", ""),  # Small inputs.
)
def test_when_a_faint_gradient_is_a_fault(change, expected):
    assert " ".join(finding.severity for finding in dead(change)) == expected


def test_a_gradient_is_faint_only_beside_those_of_the_other_weights():
    assert dead("a=1e-6 Mm=1e-6 Tanh")
    assert not dead("a=1e-6 Mm=1e-6 Tanh", healthy=1e-3)


@cases(
    ({"ratio": 2e-5}, "note"),
    ({"ratio": 5e-6}, "warning"),
    ({"parameter_columns": step("other").parameter_columns}, "warning"),
)
def test_how_far_a_weight_must_move_to_be_learning(change, expected):
    assert [finding.severity for finding in dead(f"a{FADING}", **change)] == [expected]


def test_only_a_product_of_zeros_needs_updates_before_it_is_judged():
    assert dead("a=0 Mm=0 Round", ratio=0)
    assert not dead("a=0 Mm=0 b=0 Mul(1,2)", ratio=0)


def test_a_pass_that_failed_shows_no_dead_gradient():
    assert not dead("a=0 Mm=0 Round", error="out of memory")


@cases(
    ("weight_hh_l0=0 Mm=0 Tanh", "Only the first time step"),
    ("weight_hh_l0_reverse=0 Mm=0 Tanh", "the reverse direction"),
    ("weight_hh_l0=1e-9 Mm=1e-9 Tanh", "where it is flat"),
)
def test_only_an_exact_zero_shows_that_a_recurrent_state_is_unused(change, expected):
    assert expected in dead(change)[0].explanation


@cases(
    ([Parameter("a", (4, 4), written=True), Parameter("b", (), optimizer="stepped")], "warning"),
    ([Parameter("a", (4, 4)), Parameter("b", (), optimizer="stepped")], ""),
    ([Parameter("a", (4, 4))], "warning"),
    ([Parameter(None, (4, 4), first_used_at=step("_").nodes[0].location)], ""),
)
def test_only_what_is_meant_to_learn_can_be_starved(change, expected):
    made = step(f"{change[0].name or '_'}=0 Mm=0 Round b[] Add(2,3)")
    assert severities("dead_gradient", *change, steps=[made] * 4) == expected


@cases(
    ("a=0 Mm=0 Round", ("a gradient of zero", "it dies in", "step function")),
    ("a=1e-9 Mm=1e-9 Tanh", ("next to no gradient", "it dies in", "where it is flat")),
    ("a=0 Mm=0 Softmax", ("a gradient of zero", "it dies in", "the axis has one element")),
    ("a=0 Mm=0 Mul:saves Mm", ("a gradient of zero", "it dies in", "multiplied by zeros")),
    ("a=0 Mm=0 Sub", ("a gradient of zero", "it dies in", "does not change with this input")),
    (f"a{FADING}", ("next to no gradient", "it fades", "Each layer shrinks it")),
)
def test_a_dead_gradient_is_explained_by_the_node_that_stops_it(change, expected):
    (finding,) = dead(change)
    assert all(words in finding.message + finding.explanation for words in expected)


def test_a_dead_gradient_shows_the_lines_before_and_after_its_own():
    made = step("a=0 Mm=0 Round Neg Sum[] b[] Add(4,5)[]")
    lines = [node.location for node in made.nodes]
    made = relabelled(made, **line_columns([*lines[:3], lines[2], *lines[4:]]))
    (finding,) = found("dead_gradient", Parameter("a", (4, 4)), steps=[made] * 4)
    assert [place.line for place in finding.locations] == [2, 1, 4]


# exploding_gradient

GROWN = "a=1e5 Mm=1e5 Mm Sum[]"


@cases(
    (GROWN, "warning"),
    ("a=1e5 Mm=1e5 Div Sum[]", ""),  # A temperature.
    ("a=1e5 Mm=1e5 Div:saves Sum[]", "warning"),
    ("a=1e5 Mm=1e5 Div(_,1)[]", "warning"),
    ("a=1e5 Mm=1e5 Mm Mean[]=1e3 Mul[]", ""),  # A weighted loss, which is a mean of many.
    ("a=1e5 Mm=1e5 Mm Mean[]=1e3 Pow[]", "warning"),
    ("a=1e5 Mm=1e5 Mm Mean=1e3 Mul", "warning"),
    ("a[]=1e5 Mul[]", ""),
    ("a=1e5 Mm=1e5 Mm Mean[]=10", "warning"),
    ("a=2e3 Mm=2e3 Mm=0.01 Mean[]", "warning"),
    ("a=3e5 Mm=3e5 NativeBatchNorm Sum[]", ""),
    ("a=3e6 Mm=3e6 NativeBatchNorm Sum[]", "warning"),
    # The gradient of `b` is large because its inputs are.
    ("a=2e5 Mm=2e5 Mm b=1e7 Mm Add(2,4)", "warning"),
    ("a=5e4 Mm=5e4 Mm b=1e7 Mm Add(2,4)", ""),
    ("b=5e4 Mm a=1e5 Mm=1e5 Mm Add(1,4)", "warning"),
)
def test_which_growth_is_an_explosion(change, expected):
    assert severities("exploding_gradient", steps=[step(change)] * 4) == expected


@cases((GROWN, "smaller weights"), ("a=1e5 Mm=1e5 Log Sum[]", "where it is steep"))
def test_the_fix_for_an_explosion_depends_on_the_node(change, expected):
    assert expected in found("exploding_gradient", steps=[step(change)])[0].fix


@cases(("a Sum[]", "note"), ("a=inf Sum[]", "warning"))
def test_growth_in_one_step_is_enough_in_a_run_that_diverges(change, expected):
    assert severities("exploding_gradient", steps=[step(GROWN), step(change)]) == expected


def test_an_explosion_is_described_by_a_usual_step_and_not_by_the_worst():
    steps = [step(GROWN), step(GROWN.replace("e5", "e6"), index=1)]
    (finding,) = found("exploding_gradient", steps=steps)
    assert (finding.step, finding.message[-3:], finding.parameters) == (0, "`a`", ("a",))


def test_a_leaf_without_a_name_can_explode():
    (finding,) = found("exploding_gradient", steps=[step(GROWN.replace("a", "_"))] * 4)
    assert (finding.message[-14:], finding.parameters) == ("at a parameter", ())


def test_the_paths_of_a_long_run_are_followed_in_a_few_steps_only(monkeypatch):
    followed, path = [], Gradients.path
    monkeypatch.setattr(Gradients, "path", lambda *at: followed.append(at) or path(*at))
    assert found("exploding_gradient", steps=[step(GROWN)] * 200)
    assert len(followed) < 20


@cases(("clipped:abx:=1:norm", [3]), ("clipped:abx:=1", []), ("clipped:abx:norm", []))
def test_only_a_limit_on_the_joint_norm_lets_one_gradient_crowd_out_the_rest(change, expected):
    events = log(change, tuple(Parameter(name, (4, 4)) for name in "abc"))
    steps = [step("b c a=500 Mul Addmm(0,1,3)")] * 4
    assert [f.node for f in found("exploding_gradient", events, steps=steps)] == expected


# lost_update

FLUSHED = "a=0 Mm=0:half ToCopy=1e-8"


@cases(
    ("a=0.4 Mm=0.4:half ToCopy", "warning"),
    ("a=0.6 Mm=0.6:half ToCopy", ""),
    ("a=0.1 Mm=0.1:half Mul", ""),
    ("a=0.1 Mm=0.1:half ToCopy:half", ""),
    ("a=0.1 Mm=0.1:half ToCopy ToCopy(1) Sub(2,3)", ""),  # Two gradients that cancel.
    ("a=0 Mm=0:half Mul=1e-6:half", "warning"),
    ("a=0 Mm=0:half Mul=4e-6:half", ""),  # Its elements are too large to have been flushed.
    ("a=0 Mm=1e-9:half Mul=1e-6:half", ""),
    ("a Mm=0:half Mul=1e-6:half", ""),  # The weight gets a gradient by another way.
    ("a=0 Mm=0:half Mean[]=4e-6", "warning"),
    ("a=0 Mm=0:half MseLoss[]=4e-6", "warning"),
    ("a=0 Mm=0:half Sum[]=4e-6", ""),
)
def test_when_a_gradient_underflows(change, expected):
    assert severities("lost_update", steps=[step(change)] * 3) == expected


@cases(((0, 2), ""), ((7, 5), ""), ((6, 6), "warning"), ((30, 6), "warning"))
def test_an_underflow_must_fill_half_of_the_latest_steps(change, expected):
    steps = [step("a Mm:half ToCopy")] * change[0] + [step(FLUSHED)] * change[1]
    assert severities("lost_update", steps=steps) == expected


@cases((FLUSHED, "none reaches `a`"), ("a=0.4 Mm=0.4:half ToCopy", "in float16"))
def test_an_underflow_names_the_weights_that_get_nothing(change, expected):
    assert found("lost_update", steps=[step(change)] * 3)[0].message.endswith(expected)


# nan_gradient


def non_finite(loss=1.0, index=0, **fields):
    bad = NonFiniteStep(index, False, False, 1, (Norms(index, loss),), 0, HERE, None, None, ())
    return replace(bad, **fields)


@cases(
    ("a:bad Sqrt:bad", "spoils `a`"),
    ("_:bad Sqrt:bad", "spoils 1 parameter"),
    ("a:bad b:bad Div(0,1):bad", "spoils 2 parameters"),
)
def test_a_non_finite_gradient_names_its_node_and_what_it_spoils(change, expected):
    made = with_measures(step(change), {"started": np.arange(3, 0, -1)})
    (finding,) = found("nan_gradient", non_finite(), steps=[made])
    assert finding.message.endswith(expected)
    assert finding.node == len(made.nodes) - 1
    assert found("nan_gradient", non_finite(), steps=[without_lines(made)])[0].locations == (HERE,)


@cases(("2e18", "already huge"), ("5e17", "no finite slope"))
def test_how_large_a_gradient_must_be_to_overflow_by_itself(change, expected):
    made = with_measures(step(f"a:bad Mul={change}:bad"), {"started": np.array([1, 0])})
    assert expected in found("nan_gradient", non_finite(), steps=[made])[0].explanation


@cases((1, True), (2, False))
def test_only_the_mask_behind_the_first_bad_node_is_blamed(change, expected):
    made = with_measures(step("a:bad Sqrt:bad Log Where"), {"started": np.arange(4, 0, -1)})
    (finding,) = found("nan_gradient", non_finite(masked=(Masked(change, 3),)), steps=[made])
    assert ("Masking the result" in finding.explanation) == expected
    assert [place.line for place in finding.locations] == [1, 3][: 1 + expected]


@cases(
    (("a:bad Mul", 2), ""),  # A backward that adds to a buffer of its own.
    (("a:bad Mul", 1), "error"),
    (("a Mul", 2), "error"),
    (("b:bad Mul", 2), "error"),
)
def test_a_gradient_that_a_hook_takes_is_excused_if_the_loss_stays_finite(change, expected):
    facts = log("taken:a"), *[non_finite()] * change[1]
    assert severities("nan_gradient", *facts, steps=[step(change[0])]) == expected


@cases(
    ("a Index[0] Mean[]", "no elements to average"),
    ("a Index[0x4] Mean[0]", ""),
    ("a Index Mean[]", ""),
)
def test_a_mean_of_nothing_is_found_from_shapes(change, expected):
    (finding,) = found("nan_gradient", non_finite(math.nan), steps=[step(change)])
    assert finding.explanation.partition("given ")[2].rstrip(".") == expected
    assert ("nothing is selected" in finding.fix) == bool(expected)
    assert finding.message.endswith("the loss is NaN")


@cases(
    ((Norms(0, 2.0), Norms(1, math.inf)), "From step 0 on: loss 2, inf."),
    ((Norms(0, 2.0), Norms(1), Norms(5, math.inf)), ": loss 2, ?, inf."),
    ((Norms(0, 2.0), Norms(5, math.inf)), "In steps 0"),
    (
        (*(Norms(n, 2.0) for n in range(9)), Norms(9, math.inf)),
        "From step 5 on: loss 2, 2, 2, 2, inf.",
    ),
)
def test_the_last_losses_before_a_non_finite_one_are_shown(change, expected):
    (finding,) = found("nan_gradient", non_finite(norms=change), steps=[step("a Exp")])
    assert finding.message.endswith("the loss is infinite")
    assert expected in finding.explanation


def test_an_untraced_nan_shows_the_lines_before_the_first_node_that_saved_it():
    (finding,) = found("nan_gradient", non_finite(math.nan, holder=2), steps=[step("a Mm Exp Sum")])
    assert [place.line for place in finding.locations] == [2, 1, 0]


def test_a_step_without_lines_takes_those_of_one_with_the_same_graph():
    steps = [step("a Exp"), without_lines(step("a Exp", index=1)), step("a Mm Exp", index=2)]
    steps[2] = relabelled(steps[2], **line_columns([THERE] * 3))
    (finding,) = found("nan_gradient", non_finite(math.nan, 1, holder=1), steps=steps)
    assert finding.locations[0] == steps[0].nodes[1].location


# Losses and their arguments


def loss(call, source, row, least=-1, greatest=3):
    """Make a call of a loss whose first argument, from the row `source`, has this range."""
    given = Operand((4, 4), "float32", True, Measured(source, least, greatest, False, False))
    return CallSite(call, HERE, inputs=(given,), row=row)


@cases(
    (("a Mm NllLoss[]", loss("nll_loss", 1, 2)), "warning"),
    (("a Sigmoid Mm NllLoss[]", loss("nll_loss", 2, 3)), "warning"),
    (("a Mm b Add(1,2) NllLoss[]", loss("nll_loss", 3, 4)), "warning"),
    (("a View NllLoss[]", loss("nll_loss", 1, 2)), ""),  # A table of learned log-densities.
    (("a Mm KlDiv[]", loss("kl_div", None, 2)), ""),  # Only the target has a history.
    (("a Mm Logsumexp NllLoss(1)[]", loss("nll_loss", 1, 3)), ""),
    (("a Mm Logsumexp KlDiv(1)[]", loss("kl_div", 1, 3)), "warning"),
)
def test_when_values_above_zero_are_raw_scores(change, expected):
    assert severities("broken_contract", change[1], steps=[step(change[0])]) == expected


@cases(
    (("nll_loss", 0, -1, 3), ("log-probabilities as its input", "use cross_entropy")),
    (("kl_div", 0, -1, 3), ("log-probabilities as its input", "log_softmax")),
    (("soft_margin_loss", 1, 0, 1), ("labels of 1 and -1 as its target", "2 * labels - 1")),
)
def test_a_broken_contract_names_the_argument_and_what_it_should_hold(change, expected):
    name, position, *bounds = change
    call = loss(name, 1, 2, *bounds)
    call = replace(call, inputs=(Operand((4,), "float32", True),) * position + call.inputs)
    (finding,) = found("broken_contract", call, steps=[step("a Mm Sum[]")])
    assert expected[0] in finding.message
    assert expected[1] in finding.fix


@cases(
    ("a Softmax LogSoftmax", "a softmax goes through a second softmax"),
    ("a Sigmoid LogSoftmax", "a sigmoid goes through a softmax"),
    ("a Softmax NllLoss[]", "a softmax goes into nll_loss"),
)
def test_a_double_softmax_names_both_functions(change, expected):
    assert expected in found("double_softmax", steps=[step(change)])[0].message


@cases(("hinge_embedding_loss", "warning"), ("cross_entropy", ""))
def test_integer_labels_are_judged_unless_they_are_classes(change, expected):
    greatest = 1 if expected else 9
    labels = Operand((4,), "int64", False, Measured(0, 0, greatest, False, False))
    call = CallSite(change, HERE, inputs=(Operand((4,), "float32", True), labels), row=1)
    assert severities("broken_contract", call) == expected


def paired(call="sub", shapes=((4, 1), (4,)), result=(4, 4), **fields):
    """Make a call that broadcasts a prediction into a table of pairs, in row 1."""
    pairing = replace(Pairing(HERE, call, shapes, False, False, False), **fields)
    given, made = (Operand(shape, "float32", True) for shape in (shapes[0], result))
    return CallSite(call, HERE, inputs=(given,), outputs=(made,), row=1, pairing=pairing)


@pytest.mark.parametrize(
    ("kind", "fact"),
    [
        ("broken_contract", loss("nll_loss", 1, 2)),
        ("double_softmax", loss("kl_div", 1, 2, 0.1, 0.9)),
        ("double_softmax", Probabilities(0, 2, 1)),
        ("silent_broadcast", paired()),
        ("softmax_axis", Axes(0, (1,), ((0,),))),
        ("wrong_gradient", IgnoredGradient(0, 1, HERE)),
    ],
)
def test_a_fact_about_a_step_that_was_not_kept_is_passed_over(kind, fact):
    assert not found(kind, fact, steps=[step("a Sum[]", index=1)])


@cases(
    (("a Sigmoid Cat KlDiv[]", loss("kl_div", 2, 3, 0.1, 0.9)), "warning"),
    (("a Sigmoid Log KlDiv[]", loss("kl_div", 2, 3, -3, -0.1)), ""),
    (("a Sigmoid Cat KlDiv[]", loss("kl_div", None, 3, 0.1, 0.9)), ""),
    (("a Sigmoid Sin LogSigmoid", Probabilities(0, 3, 1)), "warning"),
    (("a Sigmoid Sin(0) LogSigmoid", Probabilities(0, 3, 1)), ""),
    (("a Sigmoid LogSigmoid", Probabilities(0, 2, 1)), "warning"),
    (("a Softmax Sum LogSoftmax",), "warning"),  # An ensemble.
    (("a Softmax Softmax(0) Sub(1,2) LogSoftmax",), ""),
    (("a Softmax Div(_,1) LogSoftmax",), ""),
    (("a Softmax Softmax(0) Add(1,2) LogSoftmax",), "warning"),
    (("a Softmax Add LogSoftmax",), ""),
    (("a Softmax Neg LogSoftmax",), ""),
    (("a Softmax Sin LogSoftmax", Probabilities(0, 3, None)), ""),
    (("a Softmax Sin KlDiv[]", loss("kl_div", 0, 3, 0.1, 0.9)), ""),
    (("a Sigmoid Sigmoid b MseLoss(2,3)[]",), "warning"),
    (("a Softmax Logsumexp Sub(1,2)",), "warning"),
    (("a Softmax Logsumexp Mul(1,2)",), ""),
    (("a Softmax Softmax Add Log",), "warning"),
    (("a Softmax Softmax Mm Log",), ""),  # Attention weights, of a mixture.
    (("a Softmax Softmax b Add(2,3) Log",), ""),
)
def test_when_probabilities_are_taken_for_logits(change, expected):
    assert severities("double_softmax", *change[1:], steps=[step(change[0])]) == expected


@cases(("Sum[]", "only while the incoming gradient is 1"), ("Pow Sum[]", "whatever the loss does"))
def test_what_follows_from_ignoring_the_incoming_gradient(change, expected):
    steps = [step(f"a Custom {change}")]
    assert (
        expected in found("wrong_gradient", IgnoredGradient(0, 1, HERE), steps=steps)[0].explanation
    )


LINED_UP = {"axis_was_added": True, "shapes": ((4, 1), (1, 4))}


@cases(
    (("Sub Pow Mean[]", {}), "warning"),
    (("Mul:saves Mean[]", {}), "warning"),
    (("Sub Mul:saves Mean[]", {}), ""),  # A mask.
    (("Sub Pow Mean[4] Mul[4]:saves Mean[]", {}), "warning"),
    (("Sub Pow Mean[4] Mean[]", {"with_itself": True}), ""),
    (("Sub Mul(1,1):saves Mean[]", {}), "warning"),
    (("Sub Pow Mean[] Sqrt[]", {}), "warning"),
    (("Sub Pow Mean[4] Sqrt[4] Mean[]", {}), ""),  # A norm for each row.
    (("Sub Pow Mean[4] Sqrt[4] Mean[]", {"shapes": ((4, 1, 3), (4, 3))}), "warning"),
    (("Sub Pow Mean[4] Dist[]", {}), "warning"),
    (("MseLoss[] Stack[2] Max[]", {"call": "mse_loss", "result": ()}), "warning"),
    (("Sub Abs Sort Mean[]", {"call": "l1_loss", "result": ()}), "warning"),
    (("Sub Abs Mean[]", LINED_UP | {"call": "l1_loss", "result": ()}), "warning"),
    (("Add Mean[]", {}), "note"),
    (("Add Mean[]", {"with_itself": True}), ""),
    (("Add Mul Mean[]", {}), "warning"),
    (("Sub Abs MseLoss[4] Mean[]", {}), "warning"),
    (("Sub Abs Mean[]", {"axis_was_added": True}), "warning"),
    (("Sub Abs Mean[]", {"axis_was_added": True, "both_learn": True}), ""),
    (("Sub Abs Mean[]", LINED_UP), ""),
    (("Sub Abs Mean[]", LINED_UP | {"axis_was_added": False}), "warning"),
    (("Sub Pow Mean[]", LINED_UP), "warning"),
    (("Sub Pow Mean[]", LINED_UP | {"shapes": ((4, 1, 3), (1, 4, 3))}), ""),
    (("Sub Abs Mean[]", {"axis_was_added": True, "shapes": ((4, 1, 3), (4, 3))}), ""),
    (("Sub Pow Mean[]", {"axis_was_added": True, "shapes": ((4, 1, 3), (4, 3))}), "warning"),
    (("Sub Softplus Mean[]", {"both_learn": True}), ""),  # A ranking.
    (("Sub Pow Mean[]", {"both_learn": True}), "warning"),
    (("Mul Softplus Mean[]", {"both_learn": True, "call": "mul"}), "warning"),
)
def test_when_a_table_of_pairs_is_an_accident(change, expected):
    steps = [step(f"a[4x1] {change[0]}")]
    findings = found("silent_broadcast", paired(**change[1]), steps=steps)
    assert " ".join(finding.severity for finding in findings) == expected
    assert all(("result is the same" in f.explanation) == (expected == "note") for f in findings)


def test_a_table_is_judged_in_the_graph_of_its_own_step():
    steps = [step("a[4x1] Sub Softmax Mean[]"), step("a[4x1] Sub Pow Mean[]", index=1)]
    facts = paired(), replace(paired(), step=1)
    assert [finding.step for finding in found("silent_broadcast", *facts, steps=steps)] == [1]


SCORES = "a Bmm[2x4x4] Softmax[2x4x4]"


@cases(
    ((f"{SCORES} Bmm", {2: (1,)}), "warning"),
    ((f"{SCORES} Bmm", {2: (2,)}), ""),
    ((f"{SCORES} Bmm", {2: ()}), ""),
    (("a Bmm[] Softmax[] Mul", {2: (0,)}), ""),
    (("a Bmm[1x4x4] Softmax[1x4x4] Bmm", {2: (0,)}), ""),
    (("a Bmm[2x4x1] Expand[2x4x4] Softmax[2x4x4] Bmm", {3: (1,)}), ""),
    ((f"{SCORES} Transpose[2x4x4] Bmm", {2: (2,), 3: (1, 2)}), "warning"),
    ((f"{SCORES} Transpose[2x4x4] Bmm", {2: (2,)}), ""),
    ((f"{SCORES} View[2x16] Transpose[16x2] Mm", {2: (1,), 4: (0, 1)}), ""),
    ((f"{SCORES} Mul[2x4x4] Bmm", {2: (1,)}), "warning"),  # Dropout.
    ((f"{SCORES} b Mul(2,3)[2x4x4] Bmm", {2: (1,)}), ""),
    ((f"{SCORES} Expand[3x2x4x4] Bmm", {2: (1,)}), ""),
    ((f"{SCORES} Cumsum[2x4x4] Bmm", {2: (1,)}), ""),
)
def test_how_far_the_axis_of_a_softmax_is_followed(change, expected):
    axes = Axes(0, tuple(change[1]), tuple(change[1].values()))
    assert severities("softmax_axis", axes, steps=[step(change[0])]) == expected


# Time and memory


def writes(count, size):
    return "a[1] " + f"CopySlices[{size}] " * count


@cases(
    (writes(16, 250_000), "warning"),
    (writes(16, 240_000), "note"),
    (writes(16, 60_000), ""),
    ("a[1] " + "CopySlices(0)[250000] " * 16, ""),  # One write into each of many tensors.
    ("a[1] Repeat[500000] Sum[]", "note"),
    ("a[1] Repeat[400000] Sum[]", ""),
)
def test_how_much_must_be_copied_to_be_slow(change, expected):
    made = step(change)
    made = relabelled(made, **line_columns([HERE] * len(made.nodes)))
    made = with_measures(made, {"seconds": np.ones(len(made.nodes))})
    assert severities("slow_backward", steps=[replace(made, backward_seconds=1)]) == expected
    assert not found("slow_backward", steps=[made])  # The pass never ended.


@cases((4_000_000, "warning"), (2_000_000, "note"))
def test_how_large_a_dense_embedding_must_be(change, expected):
    made = step(f"a[{change}] Embedding[1] Sum[]", backward_seconds=1)
    made = with_measures(made, {"seconds": np.array([0, 1.0, 0])})
    (finding,) = found("slow_backward", steps=[made])
    assert (finding.severity, [place.line for place in finding.locations]) == (expected, [1])


def saving(text, *sizes):
    return with_measures(step(text), {"saved_bytes": np.array(sizes, float)})


@cases(
    (("Sub", 0), "warning"),
    (("Sub", 5e6), "note"),
    (("Mm", 0), "note"),
)
def test_only_a_broadcast_that_is_most_of_what_is_saved_is_a_warning(change, expected):
    text = f"a[1000] Unsqueeze[1000x1] {change[0]}[1000x1000] Sum[1000] Sum[]"
    made = saving(text, change[1], 0, 4e6, 0, 0)
    made = relabelled(made, **line_columns([HERE, THERE, THERE, THERE, HERE]))
    (finding,) = found("excess_saved_memory", steps=[made])
    assert finding.severity == expected
    assert ("Broadcasting" in finding.explanation) == ("cdist" in finding.fix) == ("Sub" in change)
    assert not found("excess_saved_memory", steps=[without_lines(made)])


@cases((10, "warning"), (6, "note"))
def test_how_far_a_broadcast_must_spread_its_input(change, expected):
    made = saving(f"a[100000] View[100000x1] Sub[100000x{change}] Sum[]", 0, 0, 4e6, 0)
    made = relabelled(made, **line_columns([HERE, HERE, THERE, THERE]))
    assert severities("excess_saved_memory", steps=[made]) == expected


@cases(((False, 7e6), "warning"), ((False, 9e6), "note"), ((True, 9e6), "warning"))
def test_a_view_within_one_step_must_pin_half_as_much_as_is_saved(change, expected):
    view = LoneView(HERE, 1000, 4_000_000, change[0])
    assert severities("excess_saved_memory", view, steps=[saving("a", change[1])]) == expected


@cases((1, ""), (0, "warning"))
def test_an_evaluations_graph_is_held_against_steps_that_train(change, expected):
    line = ModelCalls(HERE, False, True, 0, saved_bytes=1e8)
    steps = [saving("a", 0), replace(saving("a", 1e8), passes=change)]
    assert severities("graph_growth", line, steps=steps) == expected


def test_an_unknown_shape_counts_as_nothing_and_an_unknown_type_as_one_byte():
    shapes, dtype = Column.of([None, (None, (3,)), ((5,),)]), Column.of(["float32", "int64", None])
    made = relabelled(step("a Mm Mm"), shapes=shapes, dtype=dtype)
    sizes = output_bytes(made.nodes.structure)
    assert sizes.tolist() == [0, 24, 5]
    assert largest_input(made.nodes.structure, sizes).tolist() == [0, 0, 12]
