"""Merging values, and the rules that read them, on each side of their conditions."""

import numpy as np
import pytest

from graphscope._data.collectives import (
    Collective,
    CollectiveSite,
    Group,
    GroupLog,
    SplitDraw,
    UnevenCall,
    Wrapper,
)
from graphscope._data.values import SCHEDULER, SUM, TOTALS, Placement
from tests.distributed.made_up import entry, job, line, rank, rows, sums_of
from tests.findings.made_up import cases

WORLD = Group("0", 0, 2)
W, G = np.array([[1.0, 2], [3, 5]]), np.array([[1.0, -2], [4, 3]])
REPLICA = Placement(0, 4, False)


def weight(numbers=W, *inputs, name="w", **labels):
    return entry(name, "weight", numbers, *inputs, name=name, **{"location": line(1)} | labels)


def gradient(numbers=G, *inputs, role="applied", name="w", **labels):
    return entry(f"{name}.grad", role, numbers, *inputs, name=name, of=name, **labels)


def output(numbers, *inputs, op="mul", key="y", **labels):
    return entry(key, "output", numbers, *inputs, op=op, **labels)


def loss(number, source="y"):
    return entry("loss", "loss", number, source)


def wrapper(group=WORLD):
    return Wrapper(group, line(2), ("w",), (), (), None, None)


# replica_drift


def replica(*weights, gradients=G, facts=(), role="applied", **labels):
    """A rank whose weight has these values in turn, and always gets the same gradient."""
    update = [] if gradients is None else [gradient(gradients, role=role)]
    return rank(*([weight(each, **labels), *update] for each in weights), facts=facts)


def drift(*ranks):
    found = [finding for finding in job(*ranks).findings if finding.kind == "replica_drift"]
    return " ".join(f"{finding.severity}: {finding.explanation}" for finding in found)


def assert_says(text, expected):
    assert expected in text if expected else not text, text


@cases(
    ((W, W * (1 + 1e-6)), ""),
    ((W, W * (1 + 1e-5)), "After step 0, the ranks have other values for w. They were last seen"),
    ((W, 2 * W, W), ""),
    ((2 * W, 2 * W), "Throughout, the ranks have other values for w. They get the same gradients"),
    ((np.ones((4, 1)), np.ones((4, 1))), ""),
)
def test_replicas_drift_if_they_come_apart_and_stay_apart(change, expected):
    assert_says(drift(replica(*[W] * len(change)), replica(*change)), expected)


def test_biases_may_differ_although_they_get_one_gradient():
    assert drift(replica(W[0]), replica(W[1])) == ""


@cases(
    ((W, {}), "nothing was seen to average"),
    ((np.ones((2, 2)), {}), ""),
    ((np.ones((2, 2)), {"facts": [wrapper()]}), "nothing was seen to average"),
    ((np.ones((2, 2)), {"placement": REPLICA}), "nothing was seen to average"),
)
def test_equal_constants_are_replicas_only_if_something_declares_it(change, expected):
    start, declared = change
    ranks = (replica(start, n * W, gradients=n * G, **declared) for n in (2, 3))
    assert_says(drift(*ranks), expected)


@cases(
    (({}, {}), ""),
    (({"placement": REPLICA},) * 2, ""),
    (({"facts": [wrapper()]},) * 2, "nothing was seen to average"),
    (({"facts": [wrapper()]}, {"facts": [wrapper(Group("1", 1, 1))]}), ""),
)
def test_weights_that_never_were_equal_are_replicas_only_under_one_wrapper(change, expected):
    ranks = (replica(n * W, gradients=n * G, **own) for n, own in enumerate(change, 1))
    assert_says(drift(*ranks), expected)


@cases(([], ""), ([wrapper()], "They get the same gradients"))
def test_gradients_of_zero_are_equal_by_chance(change, expected):
    ranks = (replica(n * W, gradients=0 * G, facts=change) for n in (1, 2))
    assert_says(drift(*ranks), expected)


def test_an_update_by_hand_uses_the_accumulated_gradient():
    ranks = (replica(W, n * W, gradients=n * G, role="accumulated") for n in (2, 3))
    assert "its own gradients" in drift(*ranks)


@cases(([], ""), ([wrapper()], "after `mul_` wrote to them"))
def test_a_write_without_an_update_parts_only_declared_replicas(change, expected):
    written = [output(2 * W, "w", op="mul_"), weight(2 * W, "y")]
    ranks = (rank([weight()], later, facts=change) for later in ([weight()], written))
    assert_says(drift(*ranks), expected)


def test_no_cause_is_made_up_for_a_weight_that_nothing_was_seen_to_change():
    assert drift(*(replica(W, n * W, gradients=None, facts=[wrapper()]) for n in (1, 2))) == ""


def test_other_optimizers_are_shown_where_they_were_set():
    def stepping(kind, later):
        built = entry("built", "optimizer", [], measured=False, location=line(4))
        rate = entry("rate", "optimizer", [], measured=False, op=SCHEDULER, location=line(5))
        update = gradient(G, "w", "built", "rate", op=kind, location=line(6))
        return rank([weight(), built, rate, update], [weight(later)])

    (finding,) = job(stepping("SGD", 2 * W), stepping("Adam", 3 * W)).findings
    assert "SGD against Adam" in finding.explanation
    assert finding.locations == (line(5), line(4), line(6))


@cases(((G, []), "note"), ((0 * G, []), "warning"), ((G, [wrapper()]), "warning"))
def test_a_weight_may_be_private_if_another_is_a_true_replica(change, expected):
    shared, facts = change

    def with_shared(n):
        first = [weight(), weight(name="v"), gradient(n * G), gradient(shared, name="v")]
        return rank(first, [weight(n * W), weight(name="v")], facts=facts)

    assert drift(with_shared(2), with_shared(3)).startswith(expected)


@cases(
    (("all_reduce", 4, 1, 1), False),
    (("all_gather", 4, 1, 1), True),
    (("all_reduce", 3, 1, 1), True),
    (("all_reduce", 4, -1, 1), True),
    (("all_reduce", 4, 1, 2), True),
    (("send", 4, 1, 2), False),
)
def test_a_later_collective_that_could_carry_the_weight_may_average_it(change, expected):
    kind, elements, last, steps = change
    site = CollectiveSite(Collective(kind, line(7), elements, False), last - steps + 1, last, steps)
    facts = [GroupLog(WORLD, 0, (), (site,))]
    ranks = (replica(W, n * W, gradients=n * G, facts=facts) for n in (2, 3))
    assert bool(drift(*ranks)) is expected


def test_a_regular_collective_may_average_a_weight_that_the_program_writes():
    site = CollectiveSite(Collective("all_reduce", line(7), 4, False), 0, 1, 2)

    def averaging(n):
        later = [output(n * W, "w", op="copy_"), weight(n * W, "y")]
        return rank([weight(), gradient(n * G)], later, facts=[GroupLog(WORLD, 0, (), (site,))])

    assert drift(averaging(2), averaging(3)) == ""


@cases(
    ((W, G, "mul_"), "or by other amounts, with `mul_`."),
    ((W, G, None), "or by other amounts."),
    ((W, 0 * G, "mul_"), "its own gradients"),
    ((2 * W, G, "mul_"), ""),
)
def test_gradients_that_were_equal_before_an_edit_blame_the_edit(change, expected):
    start, equal, op = change

    def editing(start, n):
        entries = [weight(start), gradient(equal, "w", role="accumulated")]
        entries += [output(n * G, "w.grad", op=op, key="w.grad")] if op else []
        entries += [output(n, key="factor"), gradient(n * G, "w.grad", "factor")]
        return rank(entries, [weight(n * W)])

    assert_says(drift(editing(W, 2), editing(start, 3)), expected)


def test_a_gradient_is_not_traced_past_its_accumulation():
    def own(n):
        filled = gradient(n * G, "w", role="accumulated")
        return rank([weight(), filled, gradient(n * G, "w.grad")], [weight(n * W)])

    assert "its own gradients" in drift(own(2), own(3))


@pytest.mark.parametrize("labels", [{"measured": False}, {"module": None}])
def test_only_measured_weights_of_a_module_are_compared(labels):
    assert drift(replica(W, W), rank([weight(), gradient()], [weight(2 * W, **labels)])) == ""


# same_samples


def forward(x=G, later=(), source="y"):
    data = entry("x", "data", x, location=line(3))
    return [data, weight(), output(x * W, "w", "x", location=line(4)), *later, loss(1.0, source)]


def same_samples(*ranks):
    return [finding for finding in job(*ranks).findings if finding.kind == "same_samples"]


@cases(
    (([forward()] * 2, [forward()] * 2), 1),
    (([forward()], [forward()]), 0),
    (([forward()] * 2, [forward(), forward(2 * G)]), 0),
    (([forward()] * 3, [forward(), None, forward()]), 1),
    (([forward(), [weight(), loss(1.0, "w")], forward()],) * 2, 1),
    (([forward()] * 2, [forward(later=[output(W, "y")])] * 2), 0),
)
def test_samples_are_the_same_if_two_steps_or_more_all_compute_the_same(change, expected):
    assert len(same_samples(*(rank(*steps) for steps in change))) == expected


@cases((W, 1), (2 * W, 0))
def test_after_other_random_numbers_only_the_weights_must_be_equal(change, expected):
    def dropping(draw, last):
        later = [output(draw * G, "y", draw=draw), weight(last, name="v"), output(G, "y", "v")]
        return rank(*[forward(later=later)] * 2)

    assert len(same_samples(dropping(1, W), dropping(2, change))) == expected


def test_a_tensor_that_was_not_measured_shows_no_difference():
    steps = [forward(later=[output(G, "y", measured=False)])] * 2
    assert len(same_samples(rank(*steps), rank(*steps))) == 1


def test_the_same_samples_are_shown_where_data_first_meets_a_weight():
    data, read, *rest = forward()
    steps = [[data, read, output(W.T, "w", op="t", key="w", location=line(8)), *rest]] * 2
    assert same_samples(rank(*steps), rank(*steps))[0].locations == (line(3), line(4))


def test_work_that_leads_to_no_loss_is_not_compared():
    steps = [[[*forward(), output(n * G, "w", key="logged")]] * 2 for n in (1, 2)]
    assert len(same_samples(*(rank(*each) for each in steps))) == 1


# Calls that differ between ranks


def uneven(*calls):
    ranks = (rank(forward(later=own)) for own in calls)
    return [(call.call, call.ranks, call.feeds) for call in job(*ranks).facts.of(UnevenCall)]


def test_a_call_of_some_ranks_is_noted_with_the_line_that_trains_on_it():
    extra, user = output(G, "y", op="abs"), output(G, "y", op="sum", location=line(6))
    logged = output(G, "y", op="max", key="logged", location=line(7))
    assert uneven([user], [extra, logged, user]) == [("abs()", (1,), line(6))]
    assert uneven([], [entry("z", "data", G), output(G, "y", "z")]) == [("mul()", (1,), None)]


@cases(("div", [("div(2)", (1, 3), None)]), ("getitem", []))
def test_other_arguments_are_noted_unless_each_rank_takes_its_slice(change, expected):
    assert uneven(*([output(G, "y", op=change, arguments=n)] for n in "1232")) == expected


@cases((1, 0), (2, 1))
def test_a_draw_is_noted_only_for_a_split_tensor(change, expected):
    ranks = (rank(forward(later=[output(n * G, "y", op="dropout", draw=5)])) for n in (1, change))
    assert len(job(*ranks).facts.of(SplitDraw)) == expected


# Adding up


def test_a_step_is_merged_only_if_every_rank_has_its_values():
    steps = job(rank(forward(), forward()), rank(forward(), None)).steps
    assert [step.values is not None for step in steps] == [True, False]


@cases(((2, 2), (4, 2)), ((1, 4), (4, 2)), ((3,), (7,)), ((0, 2), (2, 2)))
def test_parts_are_joined_along_their_first_axis_where_that_fits(change, expected):
    part = np.arange(np.prod(change), dtype=float).reshape(change)
    (row,) = rows(rank([output(G)]), rank([output(part)]))
    assert row.shape == expected
    assert row.sums[:TOTALS] == pytest.approx((sums_of(G) + sums_of(part))[:TOTALS])


def test_an_empty_shard_lends_the_whole_no_labels():
    (row,) = rows(*(rank([output(part)]) for part in (np.zeros(0), np.zeros(0), G)))
    assert (row.shape, row.sums[SUM]) == ((2, 2), G.sum())
    (row,) = rows(*[rank([output(np.zeros(0))]) for _ in range(2)])
    assert (row.shape, row.sums[SUM]) == ((0,), 0)


@cases((0, 1), (1, 2))
def test_equal_numbers_count_once_unless_they_are_other_parts(change, expected):
    (row,) = rows(*(rank([output(G, placement=Placement(n, 4, False))]) for n in (0, change)))
    assert row.sums[SUM] == expected * G.sum()
    assert row.is_joined == (expected == 2)


@pytest.mark.parametrize("role", ["output", "accumulated"])
def test_terms_of_a_sum_that_is_yet_to_be_taken_are_not_measured(role):
    (row,) = rows(
        *(rank([entry("y", role, n * G, placement=Placement(0, 4, True))]) for n in (1, 3))
    )
    assert (row.measured, row.sums[SUM]) == (False, 2 * G.sum())


@cases(((1, 3), False), ((2, 2), True))
def test_gradients_that_replicas_have_yet_to_average_are_not_measured(change, expected):
    *_, row = rows(*(rank([weight(), gradient(n * G, role="accumulated")]) for n in change))
    assert (row.measured, row.sums[SUM]) == (expected, 2 * G.sum())


@cases(
    ({"op": "mean"}, (3, 1)),
    ({"op": "sum"}, (6, 0.5)),
    ({"op": "mse_loss", "arguments": "reduction='sum'"}, (6, 0.5)),
)
def test_sums_are_added_up_and_other_numbers_averaged(change, expected):
    def own(number):
        seed = entry("seed", "gradient", 1.0, of="y")
        return rank([output(number, **change), loss(number), seed])

    result, whole_loss, seed = rows(own(2.0), own(4.0))
    assert (result.sums[SUM], seed.sums[SUM], whole_loss.sums[SUM]) == (*expected, 3)


def test_the_gradient_of_a_split_batch_is_that_of_the_mean_loss():
    def own(n):
        return rank([output(n * G), loss(float(n)), entry("g", "gradient", n * W, of="y")])

    assert rows(own(1), own(3))[-1].sums[SUM] == 2 * W.sum()


def test_gradients_are_matched_by_their_tensor_and_not_by_their_order():
    def own(order):
        gradients = {"a": entry("g", "gradient", G, of="a"), "b": entry("g", "gradient", W, of="b")}
        return rank([output(G, key="a"), output(W, key="b"), *map(gradients.get, order)])

    assert [row.sums[SUM] for row in rows(own("ab"), own("ba"))[2:]] == [G.sum(), W.sum()]


def test_a_weight_is_matched_by_its_name_wherever_it_is_first_read():
    assert len(rows(rank([weight(location=line(1))]), rank([weight(location=line(2))]))) == 1


def test_calls_of_a_later_rank_come_where_it_made_them():
    first, last, extra = (output(G, op=op) for op in ("add", "sum", "abs"))
    merged = rows(rank([first, last]), rank([first, extra, last]))
    assert [row.op for row in merged] == ["add", "abs", "sum"]


def test_only_the_first_ranks_nodes_are_kept():
    shared, extra = output(G, node=0), output(G, op="abs", node=1)
    assert [row.node for row in rows(rank([shared]), rank([shared, extra]))] == [0, -1]


@cases((1, ["updated"]), (1 + 2e-13, ["updated"]), (1 + 3e-12, ["output"]))
def test_a_weight_that_was_only_gathered_follows_from_its_last_update(change, expected):
    gathered = [output(W, op="cat"), weight(change * W, "y")]
    steps = [[weight(G), entry("w", "updated", W, name="w", of="w")], gathered]
    assert [row.role for row in rows(rank(*steps), rank(*steps))[-1].inputs] == expected


def test_a_gradient_that_is_reduced_out_of_sight_is_supplied_once():
    def own(*known):
        seed = entry("g", "gradient", G, of="y")
        return rank([weight(), output(G, "w"), loss(1.0), seed, *known, gradient()])

    for known in ([], [gradient(role="accumulated")]):
        merged = rows(own(*known), own(*known))
        assert [row.role for row in merged[3:]] == ["gradient", "accumulated", "applied"]
        assert merged[4].sums[SUM] == G.sum()
