"""What became of two runs, every cause that shows, and nothing that was not observed."""

import copy
import ctypes
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import graphscope as gs
from tests.values.variants import Apply


def network(*middle, width=8):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(width, width), *middle, nn.Tanh(), nn.Linear(width, 1))


def train(model, optimizer=None, *, steps=4, prepare=lambda x: x, after=lambda number: None):
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), 0.01)
    losses = []
    for number in range(steps):
        x = prepare(torch.randn(6, model[0].in_features))
        optimizer.zero_grad()
        loss = (model(x) - x[:, :1]).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        after(number)
    return losses


def between(run, **options):
    """Compare `run(False)` with `run(True)`."""
    recordings = []
    for new in (False, True):
        with gs.record(values=True, **options) as recording:
            run(new)
        recordings.append(recording)
    return gs.divergence(*recordings, names=("old", "new"))


def gelu(new):
    """A first difference that is slight."""
    return nn.GELU("tanh" if new else "none")


def prose(result):
    return " ".join(str(result).split())


# Three verdicts


def rewritten(new):
    return Apply(lambda x: x * x.sigmoid() if new else F.silu(x))


@pytest.mark.parametrize(
    ("is_rewritten", "is_faulty", "found"),
    [(False, False, False), (True, False, False), (False, True, True), (True, True, None)],
)
def test_a_gap_is_crossed_only_if_the_weights_agree_after_it(is_rewritten, is_faulty, found):
    def run(new):
        model = network(rewritten(new and is_rewritten))
        optimizer = torch.optim.SGD(model.parameters(), 0.01)

        def after(number):
            optimizer.param_groups[0]["lr"] = 0.1 if new and is_faulty and number == 1 else 0.01

        train(model, optimizer, steps=11, after=after)

    result = between(run, every=5)
    assert result.found is found, str(result)
    assert found is False or "left out" in result.explanation


def test_losses_that_part_after_the_last_recorded_step_are_not_the_same():
    def run(new):
        model = network()
        train(model, steps=8, after=lambda n: model[0].weight.data.mul_(2 if new and n > 4 else 1))

    assert between(run, limit=3).found is None


def test_runs_are_not_the_same_past_the_rounding_limit(monkeypatch):
    def run(new):
        train(network(rewritten(new)))

    assert between(run).found is False
    monkeypatch.setattr("graphscope._values.walk._BLIND", 1e-9)
    result = between(run)
    assert result.found is None
    assert "rounding has grown" in result.explanation


# The outcome, and other causes


def test_the_verdict_opens_with_both_losses_and_leads_with_the_larger_cause():
    ends = []

    def run(new):
        model = network(gelu(new))
        optimizer = torch.optim.AdamW(model.parameters(), 0.07 if new else 0.003)
        ends.append(train(model, optimizer)[-1])

    result = between(run)
    text, (rate,) = prose(result), result.others
    assert text.startswith(f"After 4 iterations the loss is {ends[0]:.4g} in old and {ends[1]:.4g}")
    assert (result.module, rate.kind) == ("1", "rate")
    assert rate.size == pytest.approx(1 - 0.003 / 0.07, abs=0.01)
    assert "AdamW" in rate.locations[0].source
    assert text.index("lr is 0.003 in old and 0.07 in new") < text.index("gelu")
    assert result.size in [gap.size for gap in result.gaps if gap.differs]


def other_decay(new, model):
    train(model, torch.optim.AdamW(model.parameters(), weight_decay=0.1 * new))


def other_groups(new, model):
    train(model, torch.optim.AdamW(model[new:].parameters()))


def later_schedule(new, model):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2 + new)
    train(model, optimizer, after=lambda _: schedule.step())


def later_data(new, model):
    numbers = iter(range(9))
    train(model, prepare=lambda x: x * (2 if next(numbers) > 1 and new else 1))


def other_start(new, model):
    model[-1].weight.data.mul_(1 + new)
    train(model)


def clamped(new, model):
    train(model, after=lambda _: new and model[0].weight.data.clamp_(-0.1, 0.1))


def other_mode(new, model):
    train(model.append(nn.Dropout(0.5)).train(new))


def other_slope(new, model):
    train(model.append(nn.LeakyReLU(0.0100001 if new else 0.01)))


def other_function(new, model):
    train(model.insert(2, nn.Softsign() if new else nn.Tanh()))


def other_precision(new, model):
    model[-1].forward = torch.autocast("cpu", enabled=new)(model[-1].forward)
    train(model)


@pytest.mark.parametrize(
    ("second", "kind", "words"),
    [
        (other_decay, "optimizer", "weight_decay is 0 in old and 0.1 in new"),
        (other_groups, "optimizer", "No optimizer of new steps 0.weight"),
        (later_schedule, "rate", "lr is 0.01 in old and 0.1 in new"),
        (later_data, "data", "The data differs"),
        (other_start, "weights", "3.weight has other values"),
        (clamped, "write", "Only new writes the weight 0.weight"),
        (other_mode, "call", "training=True"),
        (other_slope, "call", "0.0100001"),
        (other_function, "call", "softsign"),
        (other_precision, "precision", "bfloat16"),
    ],
)
def test_a_second_cause_is_listed_once(second, kind, words):
    result = between(lambda new: second(new, network(gelu(new))))
    assert "gelu" in result.explanation
    assert [other.kind for other in result.others] == [kind], str(result)
    assert words in result.others[0].explanation


def test_consequences_repeats_and_harmless_rewrites_are_no_other_causes():
    def run(new):
        torch.manual_seed(1)
        train(network(gelu(new), nn.Linear(8, 8), rewritten(new), nn.Dropout(), gelu(new)))

    result = between(run)
    assert (result.module, result.repeated_in, result.others) == ("1", ("5",), ())


def test_a_load_that_only_one_run_makes_is_no_rounding():
    def run(new):
        model = network()
        lagged, optimizer = copy.deepcopy(model), torch.optim.Adam(model.parameters(), 0.05)
        for number, x in enumerate(torch.randn(6, 6, 8)):
            optimizer.zero_grad()
            (model(x) - lagged(-x).detach() - 1).square().mean().backward()
            optimizer.step()
            if number == (4 if new else 2):
                lagged.load_state_dict(model.state_dict())

    result = between(run)
    assert (result.kind, result.update) == ("write", 3)
    assert "load_state_dict" in result.locations[0].source
    assert "Only old writes" in result.explanation


def test_tying_the_other_way_is_blamed_on_its_line():
    def run(new):
        torch.manual_seed(0)
        table, head = nn.Embedding(20, 8), nn.Linear(8, 20, bias=False)
        if new:
            table.weight = head.weight
        else:
            head.weight = table.weight
        head.to("cpu")(table(torch.arange(5))).square().sum().backward()

    result = between(run)
    assert result.locations[0].source == "table.weight = head.weight"
    assert result.before.source == "head.weight = table.weight"
    assert "the same random numbers" in result.explanation


def test_a_shared_function_is_followed_by_the_caller_that_differs():
    def weighted(error, weight, power):
        return (error.abs() ** power * weight).mean()

    def run(new):
        error = network()(torch.randn(6, 8))
        if new:
            weighted(error, 2, 3).backward()
        else:
            weighted(error, 3, 2).backward()

    assert between(run).locations[1].source == "weighted(error, 2, 3).backward()"


def test_other_inputs_are_not_called_the_same():
    def run(new):
        model, x = network(), torch.randn(6, 8)
        hidden = model[0](x)
        active = hidden.relu()
        model[2](active * (active.exp() if new else hidden.sin())).sum().backward()

    assert "same inputs" not in between(run).explanation


# Resumes


def resumable(saved, lost=None):
    """Without `lost`, train from the start and save halfway. With it, resume without that part."""
    model = network(nn.Dropout(0.2))
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step))
    scaler = torch.amp.GradScaler("cpu", growth_interval=1)
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule, "scaler": scaler}
    batches, first = torch.randn(6, 6, 8), 0
    if lost:
        for name in parts.keys() - {lost}:
            parts[name].load_state_dict(copy.deepcopy(saved[name]))
        if lost != "random":
            torch.set_rng_state(saved["random"])
        first = 0 if lost == "position" else 3
    for number, x in enumerate(batches[first:]):
        if number == 3 and not lost:
            saved |= copy.deepcopy({name: part.state_dict() for name, part in parts.items()})
            saved["random"] = torch.get_rng_state()
        optimizer.zero_grad()
        scaler.scale(model(x).square().mean()).backward()
        scaler.step(optimizer)
        scaler.update()
        schedule.step()


@pytest.fixture(scope="module")
def original():
    with gs.record(values=True) as recording:
        resumable(saved := {})
    return recording, saved


@pytest.mark.parametrize(
    ("lost", "found", "words"),
    [
        ("nothing", False, "and continues it."),
        ("optimizer", True, "but has lost the optimizer's state and the learning rate or its"),
        ("schedule", True, "but has lost the learning rate or its schedule."),
        ("scaler", False, "but has lost the GradScaler's scale."),
        ("random", True, "but has lost the random state."),
        ("position", True, "but has lost the position in the data."),
    ],
)
def test_a_resume_is_lined_up_by_its_weights(original, lost, found, words):
    recording, saved = original
    result = gs.divergence(recording, lambda: resumable(saved, lost))
    assert result.found is found, str(result)
    assert f"has after 3 updates, {words}" in result.resume, str(result)
    assert [curve.iterations[0] for curve in result.losses] == [0, 3]


def test_steps_with_other_numbers_are_compared_if_they_have_the_same_weights(original):
    recording, saved = original
    with gs.record(values=True) as resumed:
        resumable(saved, "optimizer")
    assert gs.diff(recording.steps[3], resumed.steps[0]).divergence.phase == "update"


# Other ways to train


@pytest.mark.parametrize("scale", [2.0**10, 2.0**19], ids=["plain", "first steps overflow"])
def test_fused_adam_under_a_scaler_gives_the_same_values(scale):
    def run(fused):
        model, scaler = network(), torch.amp.GradScaler("cpu", init_scale=scale)
        optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
        for x in torch.randn(7, 6, 8):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = model(x).float().square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        assert (scaler.get_scale() < scale) == (scale > 2**10)

    result = between(run)
    assert result.found is False, str(result)


@pytest.mark.parametrize("slope", [0.1, 0.2])
def test_values_are_followed_under_torch_func(slope):
    def run(new):
        model = network(nn.LeakyReLU(slope if new else 0.1))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        gradient = torch.func.grad(lambda w, x: torch.func.functional_call(model, w, x).sum())
        for x in torch.randn(2, 6, 8):
            weights = {name: weight.detach() for name, weight in model.named_parameters()}
            gradients = torch.func.vmap(gradient, (None, 0))(weights, x)
            for name, weight in model.named_parameters():
                weight.grad = gradients[name].mean(0)
            optimizer.step()

    result = between(run)
    assert (result.found, result.module) == ((False, None) if slope == 0.1 else (True, "1")), str(
        result
    )


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("rate", [0.01, 0.012])
def test_the_sampled_update_of_a_large_weight_is_compared(rate, is_transposed):
    def run(new):
        torch.manual_seed(0)
        start, turns = torch.randn(150, 140) / 12, new and is_transposed
        weight = nn.Parameter(start.T.contiguous() if turns else start)
        (torch.randn(6, 150) @ (weight.T if turns else weight)).tanh().sum().backward()
        torch.optim.Adam([weight], rate if new else 0.01).step()

    assert between(run).phase == (None if rate == 0.01 else "update")


def test_a_rate_that_a_new_optimizer_is_built_with_is_blamed_on_that_line():
    def run(new):
        model = network()
        for rate in (0.1, 0.1 if new else 0.01):
            optimizer = torch.optim.SGD(model.parameters(), rate)
            torch.optim.lr_scheduler.StepLR(optimizer, 9)
            train(model, optimizer, steps=1)

    assert "optim.SGD" in between(run).locations[0].source


def test_a_long_harmless_run_is_never_said_to_part():
    def run(new):
        torch.manual_seed(1)
        train(network(rewritten(new), nn.Linear(8, 8), nn.ReLU(), nn.LayerNorm(8)), steps=100)

    result = between(run)
    assert not result.found, str(result)


def test_a_setting_without_effect_so_far_is_mentioned():
    def run(new):
        model = network()
        train(model, torch.optim.AdamW(model.parameters(), 1e-8, weight_decay=0.1 * new), steps=1)

    result = between(run)
    assert result.found is False
    assert "weight_decay is 0 in old and 0.1 in new" in result.notes[0]


def test_a_weight_that_one_run_draws_again_is_not_blamed_on_the_generator():
    def run(new):
        model = network()
        if new:
            nn.init.normal_(model[0].weight)
        model(torch.ones(2, 8)).sum().backward()

    result = between(run)
    assert "init.normal_" in result.locations[0].source
    assert "No recorded call" not in result.explanation


def scaled_by(factor, eps=1e-5, passes=1):
    torch.manual_seed(0)
    first, second = nn.Linear(6, 6), nn.Linear(6, 6)
    for batch in torch.randn(4, 5, 6)[:passes]:
        hidden = nn.functional.layer_norm(first(batch), (6,), eps=eps)
        second(hidden * factor).square().mean().backward()
    torch.optim.SGD(first.parameters()).step()


@pytest.mark.parametrize(
    ("old", "new", "difference"),
    [
        ((1.0,), (0.5,), "`mul(1.0)` against `mul(0.5)`"),
        ((0.5,), (1.0,), "`mul(0.5)` against `mul(1.0)`"),
        ((2, 1e-5), (2, 1e-2), "`layer_norm((6), eps=1e-05)` against `layer_norm((6), eps=0.01)`"),
        ((2, 1e-5, 1), (2, 1e-5, 3), "1 backward pass against 3"),
    ],
)
def test_the_verdict_says_what_differs(old, new, difference):
    result = gs.divergence(lambda: scaled_by(*old), lambda: scaled_by(*new))
    assert result.difference == difference, str(result)
    assert f": {difference}." in " ".join(str(result).split())
    assert "only" not in result.explanation


def test_the_depth_for_softmax_warnings_is_no_argument_of_the_user():
    def train(scale, softmax):
        softmax(network()(torch.randn(4, 8)) * scale).square().mean().backward()

    def over(dim):
        return lambda x: torch.nn.functional.softmax(x, dim=dim)

    respelled = gs.divergence(lambda: train(2, over(0)), lambda: train(3, torch.nn.Softmax(0)))
    assert (respelled.difference, respelled.others) == ("`mul(2)` against `mul(3)`", ())
    turned = gs.divergence(lambda: train(2, over(1)), lambda: train(2, over(0)))
    assert turned.difference == "`softmax(dim=1)` against `softmax(dim=0)`"


def test_a_recording_that_ends_within_an_accumulation_agrees_with_a_whole_one():
    def train(passes):
        model = network()
        optimizer = torch.optim.SGD(model.parameters())
        for batch in torch.randn(8, 4, 8)[:passes]:
            model(batch).square().mean().backward()
        if passes == 8:
            optimizer.step()

    assert gs.divergence(lambda: train(8), lambda: train(5)).found is False


def test_layers_that_are_built_in_forward_are_not_said_to_be_cleared_between_passes():
    def train(is_kept):
        torch.manual_seed(0)
        model, x = nn.Module(), torch.ones(2, 8)
        model.head = nn.Linear(8, 1)
        layers = [nn.Linear(8, 8) for _ in range(3)]
        model.layers = nn.ModuleList(layers * is_kept)
        optimizer = torch.optim.SGD(model.parameters())
        model.head(sum(layer(x * n) for n, layer in enumerate(layers, 1))).sum().backward()
        optimizer.step()

    result = gs.divergence(lambda: train(False), lambda: train(True))
    assert (result.found, "cleared" in str(result)) == (True, False), str(result)


def test_batches_that_a_dropout_has_shifted_are_no_difference_of_their_own():
    def train(rate):
        model, data = network(nn.Dropout(rate)), torch.randn(50, 8).numpy()
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(2):
            model(torch.from_numpy(data[torch.randint(50, (4,)).tolist()])).sum().backward()
            optimizer.step()

    result = gs.divergence(lambda: train(0.0), lambda: train(0.5))
    assert ("dropout" in result.explanation, result.others) == (True, ()), str(result)


@pytest.mark.parametrize("side", ["old", "new"])
def test_a_call_before_a_layer_is_blamed_though_a_later_one_has_a_like_effect(side):
    def run(new):
        torch.manual_seed(0)
        layer, x = nn.Linear(8, 8), torch.randn(6, 8)
        if new == (side == "new"):
            x = x.sin()
        layer(x).tanh().sum().backward()

    result = between(run)
    assert result.explanation == f"Before `linear`, only {side} applies `sin`."
    assert side == "old" or result.locations[0].source == "x = x.sin()"


def test_layers_that_an_earlier_release_saved_under_one_name_are_told_apart():
    class Net(nn.Module):
        def forward(self, x):
            return nn.Linear(8, 8)(nn.Linear(8, 8)(x).tanh())

    def without_numbers(step):
        names = step.values.name.map(lambda name: name and name.removesuffix("#2"))
        assert names.tolist() != step.values.name.tolist()
        return replace(step, values=replace(step.values, name=names))

    with gs.record(values=True) as rec:
        Net()(torch.ones(2, 8)).sum().backward()
    result = gs.divergence(gs.Recording([without_numbers(rec.steps[0])]), rec)
    assert (result.found, result.notes) == (False, ()), str(result)


def test_each_layer_that_is_built_in_forward_is_a_weight_of_its_own():
    class Net(nn.Module):
        def __init__(self, is_kept):
            super().__init__()
            self.head = nn.Linear(8, 1)
            self.layers = nn.ModuleList(nn.Linear(8, 8) for _ in range(3 * is_kept))

        def forward(self, x):
            for number in range(3):
                x = (self.layers[number] if self.layers else nn.Linear(8, 8))(x).tanh()
            return self.head(x)

    def run(new):
        torch.manual_seed(0)
        Net(is_kept=not new)(torch.ones(2, 8)).sum().backward()

    result = between(run)
    assert (result.found, result.notes) == (False, ()), str(result)


@pytest.mark.parametrize("alias", [lambda k: k.data, torch.Tensor.detach])
def test_memory_that_is_filled_through_an_alias_is_no_other_data(alias):
    def run(new):
        model = network(gelu(new))
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for _ in range(3):
            history, x = torch.empty(2, 6, 1), torch.randn(6, 8)
            # These stand for whatever used the memory before.
            ctypes.memset(history.data_ptr(), 0x3E + new, history.nbytes // 2)
            ctypes.memset(history.data_ptr() + history.nbytes // 2, 0x40, history.nbytes // 2)
            alias(history)[1] = output = model(x)
            (output * history[1]).sum().backward()
            optimizer.step()

    assert between(run).others == ()


@pytest.mark.parametrize(("factor", "count"), [(4, 0), (5, 1)])
def test_lines_that_run_in_another_order_are_paired_by_their_text(factor, count):
    def run(new):
        def one(x):
            return x * 2

        def two(x):
            return x * 3 + x * (factor if new else 4)

        branches = (two, one) if new else (one, two)
        train(network(gelu(new), Apply(lambda x: branches[0](x) + branches[1](x))))

    contrasts = [other.explanation for other in between(run).others]
    assert contrasts == ["old calls `mul(4)`, and new `mul(5)`."] * count


@pytest.mark.parametrize("side", ["old", "new"])
@pytest.mark.parametrize("forgets", ["train", "eval"])
def test_training_is_not_held_against_the_other_runs_evaluation_of_the_batch(side, forgets):
    def run(new):
        is_wrong = new == (side == "new")
        torch.manual_seed(0)
        model, x = network(nn.Dropout(), nn.Linear(8, 8)), torch.randn(6, 8)
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for _ in range(3):
            model(x).square().mean().backward()
            optimizer.step()
            model.train(is_wrong and forgets == "eval")(x)
            model.train(not (is_wrong and forgets == "train"))

    drops = side if forgets == "eval" else {"old": "new", "new": "old"}[side]
    explanation = between(run).explanation
    assert f"{drops} applies `dropout(" in explanation
    assert "square" not in explanation


def test_other_clipping_is_placed_between_backward_and_the_update():
    def run(new):
        model = network()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        model(torch.randn(6, 8)).sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1 if new else 1)
        optimizer.step()

    assert "The runs part between backward and update 1" in prose(between(run))
