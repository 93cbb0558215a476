import math

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import graphscope as gs
from graphscope._capture import history
from graphscope._cli import main


def scaled_error(y, target):
    error = (y - target) / torch.full((1,), 2.0)
    return error.square().mean()


def batches(bad_step=None, column=0, value=math.nan, count=5):
    for step in range(count):
        table = torch.randn(6, 5).numpy()
        if step == bad_step:
            table[2, column] = value
        batch = torch.from_numpy(table)
        yield batch[:, :4], batch[:, 4:]


def train(data, loss_of=scaled_error, rate=0.01, spoil=None, **options):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), rate)
    with gs.record(model, **options) as rec:
        for x, target in data:
            y = model(x)
            loss = loss_of(y, target)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if spoil:
                spoil(model)
    assert not rec.lost
    return rec


def the_finding(rec):
    (finding,) = [f for f in rec.findings if f.kind == "nan_gradient"]
    return finding


def sources(finding):
    return [place.source for place in finding.locations]


@pytest.mark.parametrize(
    ("column", "value", "meets"), [(0, math.nan, "model(x)"), (4, math.inf, "y - target")]
)
def test_bad_data_is_blamed_on_the_data(column, value, meets):
    finding = the_finding(train(batches(2, column, value), values=True))
    assert (finding.step, finding.severity) == (2, "error")
    assert "because the data holds" in finding.message
    assert "batch[:, :4]" in sources(finding)[0]
    assert meets in sources(finding)[1]


def test_one_bad_row_of_a_data_set_is_followed_through_the_loader():
    x = torch.randn(24, 4)
    x[20, 1] = math.nan
    loader = DataLoader(TensorDataset(x, torch.randn(24, 1)), batch_size=6)
    finding = the_finding(train(loader, values=True))
    assert finding.step == 3
    assert "the data holds NaN" in finding.message


def test_without_values_a_healthy_division_is_not_blamed():
    finding = the_finding(train(batches(2, 4, math.inf), gradients=True))
    assert "square()" in sources(finding)[0]
    assert "divisor" not in finding.fix


@pytest.mark.parametrize("options", [{}, {"forward": False}])
def test_a_nan_loss_needs_no_option_and_names_flags_that_find_its_line(options):
    def rooted(y, target):
        flat = (y * (target.abs().max() < 100)).abs().sqrt()
        return (flat - target.clamp(max=1)).square().mean()

    finding = the_finding(train(batches(2, 4, 1000), rooted, **options))
    assert (finding.step, finding.message) == (3, "in step 3 the loss is NaN")
    assert "--values --start 2" in finding.fix
    finding = the_finding(train(batches(2, 4, 1000), rooted, values=True, start=2))
    assert finding.step == 2
    assert "sqrt()" in sources(finding)[0]


@pytest.mark.parametrize("options", [{}, {"values": True}])
def test_a_forward_line_is_named(options):
    def logged(y, target):
        logarithm = y.log()
        return (logarithm - target).abs().mean()

    finding = the_finding(train(batches(), logged, **options))
    assert sources(finding)[0] == "logarithm = y.log()"
    assert "keep its input positive" in finding.fix


@pytest.mark.parametrize("rate", [300, 1e30])
@pytest.mark.parametrize("options", [{"gradients": True}, {"values": True}])
def test_a_huge_rate_is_blamed_on_the_updates_and_the_norms_are_shown(options, rate):
    finding = the_finding(train(batches(count=12), rate=rate, **options))
    assert sources(finding)[0] == "optimizer.step()"
    assert "learning rate" in finding.fix
    assert "weight norm" in finding.explanation
    assert "mask" not in str(finding)


def test_an_update_that_spoils_the_weights_is_named():
    def normalise(model):
        with torch.no_grad():
            model[0].bias.div_(model[0].bias.abs().max() * 0)

    finding = the_finding(train(batches(), spoil=normalise, values=True))
    assert "an update put an infinity into `0.bias`" in finding.message
    assert "div_" in sources(finding)[0]
    assert "division by zero" in finding.fix


def test_adam_in_float16_is_named():
    model = nn.Linear(2, 1).half()
    optimizer = torch.optim.Adam(model.parameters())
    with gs.record(model, values=True) as rec:
        for _ in range(2):
            model(torch.eye(2).half()[:1]).sum().backward()
            optimizer.step()
    finding = the_finding(rec)
    assert sources(finding)[0] == "optimizer.step()"
    assert "eps" in finding.fix


def test_weights_that_start_non_finite_are_named():
    model = nn.Linear(2, 1)
    nn.init.constant_(model.bias, math.nan)
    with gs.record(model, values=True) as rec:
        model(torch.ones(2)).backward()
    assert "`bias` already holds NaN" in the_finding(rec).message


@pytest.mark.parametrize("hidden", [2, 3])
def test_a_mask_is_blamed_only_where_it_makes_the_nan(hidden):
    def attend(y, target):
        scores = y.expand(6, 3).masked_fill(torch.arange(3) < hidden, -math.inf)
        weights = scores.softmax(1)
        return (weights - 2).log().sum()

    finding = the_finding(train(batches(), attend, values=True))
    if hidden == 3:
        assert "`softmax` makes NaN of a mask's -inf" in finding.message
        assert "masked_fill" in sources(finding)[1]
        assert "at least one entry" in finding.fix
    else:
        assert "`log` makes NaN" in finding.message


@pytest.mark.parametrize("guards", [False, True])
def test_masking_the_result_is_blamed_only_if_its_zero_became_the_nan(guards):
    def rooted(y, target):
        root = (y * 0).sqrt()
        return torch.where(torch.arange(6)[:, None] < 3, root if guards else y, y).sum() + (
            0 if guards else root.sum()
        )

    finding = the_finding(train(batches(), rooted, gradients=True))
    assert ("Masking the result" in finding.explanation) == guards


@pytest.mark.parametrize("is_taken", [False, True])
@pytest.mark.parametrize(
    "where",
    [{}, {"dtype": torch.bfloat16}, pytest.param({"device": "cuda"}, marks=pytest.mark.cuda)],
)
def test_a_mask_is_not_blamed_for_a_nan_in_the_arm_that_it_takes(is_taken, where):
    base = torch.tensor([-2.0, 3.0], **where)
    exponent = torch.full((2,), 2.0, requires_grad=True, **where)
    with gs.record(gradients=True) as rec:
        torch.where((base < 0) == is_taken, base**exponent, 0).sum().backward()
    assert ("Masking the result" in the_finding(rec).explanation) != is_taken


def test_a_nan_loss_with_finite_gradients_is_a_warning_and_hides_no_later_error():
    def ignoring(y, target):
        labels = torch.full((6,), -100)
        return functional.cross_entropy(y, labels) + (y - target).square().mean()

    found = train(batches(6, count=9), ignoring, values=True).findings
    assert [(f.severity, f.step) for f in found] == [("error", 6), ("warning", 0)]
    assert "`cross_entropy` makes NaN" in found[1].message


def test_a_step_that_is_named_is_kept_with_the_one_before(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(history, "FIRST_STEPS", 2)
    monkeypatch.setattr(history, "LAST_STEPS", 2)
    rec = train(batches(12, count=25))
    assert the_finding(rec).step == 12
    kept = {step.index for step in rec.steps}
    assert {11, 12} <= kept
    assert 10 not in kept
    assert main(["show", str(rec.save(tmp_path / "run.gscope")), "--step", "12"]) == 0
    assert gs.load(tmp_path / "run.gscope").findings == rec.findings


def test_the_step_at_which_a_cut_appears_is_kept(monkeypatch):
    monkeypatch.setattr(history, "FIRST_STEPS", 2)
    monkeypatch.setattr(history, "LAST_STEPS", 2)
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with gs.record(model) as rec:
        for step in range(20):
            hidden = model[0](torch.ones(2))
            optimizer.zero_grad()
            model[1](hidden.detach() if step >= 9 else hidden).backward()
            optimizer.step()
    assert [finding.step for finding in rec.findings] == [9]
    assert {8, 9} <= {step.index for step in rec.steps}


def test_a_root_that_is_no_loss_may_hold_infinities():
    with gs.record() as rec:
        x = torch.ones(3, requires_grad=True)
        x.masked_fill(torch.arange(3) < 1, -math.inf).backward(torch.ones(3))
    assert not rec.findings


def test_finite_gradients_whose_sum_overflows_are_finite():
    x = torch.zeros(8, requires_grad=True)
    with gs.record(gradients=True) as rec:
        (x * 3e38).sum().backward()
    assert [node.finite for node in rec.steps[0].nodes] == [True] * 3


def test_a_nan_loss_is_seen_without_backward_too():
    x = torch.ones(3, requires_grad=True)
    with gs.record() as rec:
        torch.autograd.grad((x - 2).log().sum(), x)
    assert "the loss is NaN" in the_finding(rec).message


def test_a_hook_that_makes_nan_is_not_taken_for_a_slope():
    x = torch.ones(3, requires_grad=True)
    x.register_hook(lambda gradient: gradient * math.nan)
    with gs.record(gradients=True) as rec:
        x.sin().sum().backward()
    assert "a hook makes one" in the_finding(rec).message


def test_a_gradient_that_overflows_on_its_way_is_not_taken_for_a_slope():
    x = torch.zeros(3, requires_grad=True)
    with gs.record(gradients=True) as rec:
        (x * 1e30 * 2e18).sum().backward()
    assert "already huge" in the_finding(rec).explanation


def test_a_mask_that_is_made_outside_torch_is_no_bad_data():
    mask = torch.full((3,), -math.inf)
    finding = the_finding(train(batches(), lambda y, _: (y + mask).softmax(1).sum(), values=True))
    assert "`softmax` makes NaN of a mask's -inf" in finding.message


def test_nan_is_followed_through_a_write_into_part_of_a_tensor():
    def assigned(y, target):
        whole = y.clone()
        whole[0] = (y[0] - 99).log()
        return whole.sum()

    finding = the_finding(train(batches(), assigned, values=True))
    assert "`log` makes NaN" in finding.message


def test_a_mask_that_hides_the_target_is_named():
    def hidden(y, target):
        scores = y.expand(6, 3).masked_fill(torch.arange(3) == 0, -math.inf)
        return functional.cross_entropy(scores, torch.zeros(6, dtype=torch.long))

    assert "do not mask the target" in the_finding(train(batches(), hidden, values=True)).fix


def test_a_forward_nan_that_is_masked_out_of_the_loss_is_named_behind_the_gradient():
    def guarded(y, target):
        return torch.where(y > 99, (y - 99).sqrt(), y).sum()

    finding = the_finding(train(batches(), guarded, values=True))
    assert "this line's result is not" in finding.explanation
    assert "mask the input as well" in finding.fix


SPOILT, BOUND = torch.full((1,), math.nan), nn.Parameter(torch.full((1,), math.inf))


def written(y, value):
    whole = y.clone()
    whole[0] = value
    return whole


@pytest.mark.parametrize(
    ("loss_of", "words"),
    [
        (lambda y: (written(y, 1) - 99).log(), "`log` makes NaN"),
        (lambda y: (y + 999).exp().detach() + written(y, (y[0] - 99).log()), "`log` makes NaN"),
        (lambda y: (y + 999).exp().detach() + (y - 99).sqrt(), "`sqrt` makes NaN"),
        (lambda y: (y - 99).sqrt() + (y + 999).exp().detach(), "`sqrt` makes NaN"),
        (lambda y: y.masked_fill(y < 99, -math.inf).neg(), "`neg` makes an infinity of a mask"),
        (lambda y: written(y - 99, -1).log(), "`log` makes NaN"),
        (lambda y: y.masked_fill(y < 99, -math.inf).neg() * 0, "`mul` makes NaN of a mask"),
        (lambda y: (BOUND + y).detach() + (y - 99).log(), "`log` makes NaN"),
        (lambda y: y + SPOILT, "the data holds NaN"),
        (lambda y: y.masked_fill(y < 99, math.nan), "`masked_fill` is given nan"),
        (lambda y: y + torch.zeros(1).log(), "`log` makes an infinity"),
        (lambda y: y + torch.tensor([math.inf]), "the data holds an infinity"),
        (lambda y: (y * 0).abs().log().softmax(0), "`log` makes an infinity"),
        (lambda y: (y + torch.zeros(1).log()) * 0, "`log` makes an infinity"),
        (lambda y: (y + torch.ones(1) / 0).softmax(0), "makes an infinity from finite"),
        (lambda y: y.masked_fill(y < 99, -math.inf) * 0, "`mul` makes NaN of a mask"),
    ],
)
def test_which_non_finite_value_is_the_origin(loss_of, words):
    rec = train(batches(count=1), lambda y, _: loss_of(y).sum(), values=True)
    assert words in the_finding(rec).message


@pytest.mark.parametrize(
    ("loss_of", "is_overflow"),
    [
        (lambda y: (y + 99).half().exp(), True),
        (lambda y: (y + 99).exp(), False),
        (lambda y: (y - 99).half().log(), False),
    ],
)
def test_only_an_infinity_in_float16_is_put_down_to_its_range(loss_of, is_overflow):
    finding = the_finding(train(batches(count=1), lambda y, _: loss_of(y).sum(), values=True))
    assert ("65,504" in finding.explanation) == ("in float32" in finding.fix) == is_overflow


@pytest.mark.parametrize(
    ("fill", "words"), [(math.nan, "the buffer `shift` holds NaN"), (-math.inf, "of a mask's -inf")]
)
def test_a_buffer_is_named_or_taken_for_a_mask_also_after_an_update(fill, words):
    class Shifted(nn.Linear):
        def forward(self, x, rows):
            return (super().forward(x) + self.shift[rows]).softmax(0)[0]

    model = Shifted(2, 2)
    model.register_buffer("shift", torch.tensor([[0, 0], [fill, fill]]))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with gs.record(model, values=True) as rec:
        for row in range(2):
            model(torch.ones(2), row).backward()
            optimizer.step()
    assert words in the_finding(rec).message


@pytest.mark.parametrize(
    ("start", "words"), [(math.nan, "a weight already"), (1, "into the weights")]
)
def test_a_weight_without_a_name_can_be_the_origin(start, words):
    weight = nn.Parameter(torch.full((2,), float(start)))
    with gs.record(values=True) as rec:
        for _ in range(2):
            weight.sum().backward()
            with torch.no_grad():
                weight /= 0
    assert words in the_finding(rec).message


def test_a_nan_is_traced_within_its_own_step():
    def loss_of(y, target):
        constant = (target - 99).log() if next(steps) == 0 else 0
        return (y + constant + target).sum()

    steps = iter(range(9))
    first, second = train(batches(2, 0, count=3), loss_of, values=True).findings[::-1]
    assert "`log` makes NaN" in first.message
    assert "the data holds NaN" in second.message


@pytest.mark.parametrize(
    ("loss_of", "call"),
    [
        (lambda y, _: y.mean() + torch.tensor(-math.inf), "`tensor` is given -inf"),
        (lambda y, _: y.mean() - torch.tensor(-math.inf), "`tensor` is given -inf"),
        (lambda y, _: y.mean() + torch.tensor(math.inf), "`tensor` is given inf"),
        (lambda y, _: (y + -math.inf).mean(), "`add` is given -inf"),
        (lambda y, _: y.mean() + math.nan, "`add` is given nan"),
        (lambda y, _: y.masked_fill(y == y.max(), -math.inf).sum(), "`masked_fill` is given -inf"),
    ],
)
def test_a_number_that_the_program_passes_in_is_called_that(loss_of, call):
    finding = the_finding(train(batches(count=1), loss_of, values=True))
    assert finding.message.endswith(f", because {call} as a Python number")
    assert finding.locations[0].line == loss_of.__code__.co_firstlineno
    assert "mask" not in finding.explanation + finding.fix
