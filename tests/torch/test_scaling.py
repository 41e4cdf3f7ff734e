"""Loss scaling, clipping and norms, against PyTorch's own EmbeddingBag."""

import pytest
import torch
from torch import nn

from tbe_runtime.torch import clip_grad_norm_
from twins import IDS, OFFSETS, ROWS, agree, one_table, rows_of, twins


@pytest.mark.parametrize("unscales_first", [False, True])
def test_a_grad_scaler_backs_off_and_then_trains(unscales_first):
    def loop(side):
        scaler = torch.amp.GradScaler("cpu", init_scale=2.0**30)
        for _ in range(25):
            side.optimizer.zero_grad()
            scaler.scale(side.module(IDS, OFFSETS).half().sum().float()).backward()
            if unscales_first:
                scaler.unscale_(side.optimizer)
            scaler.step(side.optimizer)
            scaler.update()
        assert scaler.get_scale() == 2**15
        return scaler.get_scale()

    agree(loop)


def test_a_loss_scale_may_still_go_in_as_a_gradient_scale():
    def loop(side):
        factor = 1024 if side.is_ours else 1
        if side.is_ours:
            side.optimizer.set_hyperparameters(gradient_scale=1 / factor)
        (factor * side.loss()).backward()
        side.optimizer.step()

    agree(loop)


@pytest.mark.parametrize("limit", [1, 1e6])
@pytest.mark.parametrize("with_ours", [False, True])
def test_one_norm_covers_dense_parameters_and_tables(with_ours, limit):
    def loop(side):
        torch.manual_seed(0)
        model = nn.ModuleList([side.module, nn.Linear(3, 1)])
        for _ in range(2):
            (100 * model[1](model[0](IDS, OFFSETS))).square().sum().backward()
        if side.is_ours and with_ours:
            norm = clip_grad_norm_(model, limit)
        else:
            norm = nn.utils.clip_grad_norm_(model.parameters(), limit)
        side.optimizer.param_groups[0]["lr"] = 1 / limit
        side.optimizer.step()
        return norm, model[1].weight.grad / limit

    agree(loop)


def test_what_cannot_be_done_to_a_gradient_is_refused():
    ours, _ = twins()
    ours.loss().backward()
    with pytest.raises(RuntimeError, match="max_gradient"):
        nn.utils.clip_grad_value_(ours.module.parameters(), 1)
    (placeholder,) = ours.module.parameters()
    for use in (
        lambda g: g[:1].zero_(),
        lambda g: g / 8,
        lambda g: g.abs().max(),
        lambda g: g.mul_(torch.ones(5, 3)),
        lambda g: setattr(g, "data", torch.zeros_like(g)),
        lambda g: setattr(placeholder, "grad", torch.zeros_like(g)),
    ):
        with pytest.raises(RuntimeError, match="table's gradient"):
            use(placeholder.grad)
    with pytest.raises(ValueError, match="Euclidean"):
        nn.utils.clip_grad_norm_(ours.module.parameters(), 1, norm_type=1)
    with pytest.raises(ValueError, match="Euclidean"):
        clip_grad_norm_(ours.module, 1, norm_type=float("inf"))


def test_an_update_in_backward_refuses_what_would_come_too_late():
    module = one_table(update="backward")
    with pytest.raises(RuntimeError, match="default update"):
        torch.amp.GradScaler("cpu").scale(module(IDS, OFFSETS).sum()).backward()
    with pytest.raises(RuntimeError, match="default update"):
        clip_grad_norm_(module, 1)
    assert torch.equal(rows_of(module), ROWS)


@pytest.mark.parametrize("scales", [False, True])
def test_a_nan_in_an_empty_bags_place_skips_nothing(scales):
    def loop(side):
        scaler = torch.amp.GradScaler("cpu", enabled=scales)
        scaler.scale(side.module(IDS, OFFSETS).square().sum(dim=1).sqrt().sum()).backward()
        scaler.step(side.optimizer)

    agree(loop)


@pytest.mark.parametrize(
    "read",
    [
        lambda g: g.data.pow(2).sum(),
        lambda g: (g.detach() ** 2).sum(),
        lambda g: torch.cat([g.view(-1), torch.ones(1)]).norm(),
        lambda g: g.double().norm(2),
        lambda g: g.mul_(torch.inf).isfinite().all(),
    ],
)
def test_a_norm_that_is_taken_by_hand_is_the_tables(read):
    sides = twins()
    for side in sides:
        side.loss().backward()
    torch.testing.assert_close(*(read(next(side.module.parameters()).grad) for side in sides))


@pytest.mark.parametrize("with_ours", [False, True])
def test_a_whole_step_may_be_compiled(with_ours):
    def loop(side):
        def step():
            side.loss().backward()
            if side.is_ours and with_ours:
                clip_grad_norm_(side.module, 0.1)
            else:
                nn.utils.clip_grad_norm_(side.module.parameters(), 0.1)
            side.optimizer.step()
            side.optimizer.zero_grad()

        run = torch.compile(step, backend="aot_eager") if side.is_ours else step
        for _ in range(3):
            run()

    agree(loop)
