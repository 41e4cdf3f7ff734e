"""What backward adds and a step applies, on one rank, against PyTorch's own EmbeddingBag."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from tbe_runtime.torch import Embeddings
from twins import (
    IDS,
    OFFSETS,
    ROWS,
    RUNTIME,
    agree,
    compiled,
    either_update,
    either_way,
    one_table,
    rows_of,
    twins,
)


@either_way
@either_update
def test_two_lookups_make_one_update(wrap, update):
    def loop(side):
        wrap(lambda m: (2 * m(IDS, OFFSETS) - m(IDS, OFFSETS)).sum())(side.module).backward()
        side.optimizer.step()

    agree(loop, "adagrad", update=update)


@pytest.mark.parametrize(
    "clear",
    [
        lambda side: side.optimizer.zero_grad(),
        lambda side: nn.Sequential(side.module).zero_grad(),
        lambda side: nn.Sequential(side.module).zero_grad(set_to_none=False),
    ],
)
def test_backward_adds_and_zero_grad_drops(clear):
    def loop(side):
        (100 * side.loss()).backward()
        clear(side)
        for _ in range(3):
            side.loss().backward()
        assert torch.equal(side.rows(), ROWS)
        side.optimizer.step()

    agree(loop, "adagrad")


def test_a_step_clears_the_gradient_and_then_does_nothing():
    ours, _ = twins("adagrad")
    ours.loss().backward()
    ours.optimizer.step()
    rows = ours.rows()
    ours.optimizer.step()
    assert (ours.module.tables.steps, torch.equal(ours.rows(), rows)) == (1, True)


def test_a_dense_optimizer_of_all_parameters_leaves_the_tables_out():
    def loop(side):
        top = nn.Linear(3, 1)
        model = nn.ModuleList([side.module, top]) if side.is_ours else top
        dense = torch.optim.AdamW(model.parameters())
        assert len(dense.param_groups[0]["params"]) == 2
        side.loss().backward()
        for optimizer in (dense, side.optimizer):
            optimizer.step()
            optimizer.zero_grad()

    agree(loop)


def test_a_graph_that_is_retained_adds_again_even_after_a_step():
    def loop(side):
        loss = side.module(IDS, OFFSETS).sum()
        for _ in range(2):
            loss.backward(retain_graph=True)
        side.optimizer.step()
        side.optimizer.zero_grad()
        loss.backward()
        side.optimizer.step()
        with pytest.raises(RuntimeError, match="retain_graph"):
            loss.backward()

    agree(loop, "adagrad")


@either_way
def test_the_caller_may_reuse_the_gradient_that_it_passed(wrap):
    def loop(side):
        gradient = torch.empty(4, 3)
        for value in (1, 2):
            wrap(side.module)(IDS, OFFSETS).backward(gradient.fill_(value))
        gradient.fill_(100)
        side.optimizer.step()

    agree(loop)


def test_a_gradient_that_shares_memory_with_a_dense_one_is_kept_apart():
    def loop(side):
        bias = nn.Parameter(torch.zeros(12))
        (side.module(IDS, OFFSETS) + bias.view(4, 3)).sin().sum().backward()
        bias.grad.zero_()
        side.optimizer.step()

    agree(loop)


def test_a_pass_that_fails_leaves_nothing_for_the_next_update_in_backward():
    def loop(side):
        weights = torch.ones(5, requires_grad=True)
        weights.register_hook(lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            side.loss(weights).backward()
        side.optimizer.zero_grad()
        side.loss().backward()
        side.optimizer.step()

    agree(loop, update="backward")


def test_clearing_the_state_starts_the_optimizer_afresh():
    module = one_table("adam")
    for _ in range(2):
        module.optimizer.state.clear()
        module(IDS, OFFSETS).sum().backward()
        module.optimizer.step()
    assert module.tables.steps == 1
    torch.testing.assert_close(rows_of(module)[0], ROWS[0] - 0.2)


@either_update
@pytest.mark.parametrize("setting", [{"frozen": True}, {"learning_rate": 0}])
def test_no_scheduler_thaws_a_frozen_table(setting, update):
    module = one_table("adam", setting, update).requires_grad_(True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(module.optimizer, 0.1, total_steps=9)
    for _ in range(3):
        module(IDS, OFFSETS).sum().backward()
        module.optimizer.step()
        schedule.step()
    assert torch.equal(rows_of(module), ROWS)
    assert not module.tables.read_table_state("t").any()


@either_way
@either_update
def test_an_ancestor_freezes_and_thaws(wrap, update):
    def loop(side):
        parent, run = nn.Sequential(nn.Sequential(side.module)), wrap(side.module)
        weights = torch.ones(5, requires_grad=True)
        parent.requires_grad_(False)
        assert not run(IDS, OFFSETS).requires_grad
        run(IDS, OFFSETS, weights).sum().backward()
        side.optimizer.step()
        assert torch.equal(side.rows(), ROWS)
        parent.requires_grad_(True)
        run(IDS, OFFSETS).sum().backward()
        side.optimizer.step()
        return weights.grad

    agree(loop, update=update)


def test_a_frozen_table_beside_another_neither_decays_nor_counts_the_step():
    def make():
        tables = [{"name": name, "rows": 5, "dim": 3} for name in "tu"]
        optimizer = {"type": "adam", "weight_decay": 1, "weight_decay_mode": "decouple_global"}
        return Embeddings({"seed": 1, "tables": tables, "optimizer": optimizer, "runtime": RUNTIME})

    def step(module, gradient):
        module(IDS, OFFSETS).backward(gradient.expand(2, 6))
        module.optimizer.step()

    late, fresh = make(), make()
    late.embedding_bags["t"].weight.requires_grad = False
    step(late, torch.tensor([torch.nan] * 3 + [1] * 3))
    assert late.tables.table_steps == [0, 1]
    late.requires_grad_(True)
    for module in (late, fresh):
        step(module, torch.ones(6))
    assert torch.equal(rows_of(late), rows_of(fresh))


def test_the_state_moves_on_at_a_schedulers_rate_of_zero():
    def loop(side):
        schedule = torch.optim.lr_scheduler.LambdaLR(side.optimizer, lambda step: step / 3)
        for _ in range(3):
            side.optimizer.zero_grad()
            side.loss().backward()
            side.optimizer.step()
            schedule.step()

    agree(loop, "adagrad")


@either_way
@either_update
def test_a_gradient_that_is_only_asked_for_adds_nothing(wrap, update):
    def loop(side):
        weights = torch.ones(5, requires_grad=True)
        run = wrap(lambda w: side.module(IDS, OFFSETS, w).sin().sum())
        slope = torch.autograd.grad(run(weights), weights)
        torch.autograd.grad(run(weights), [weights, *side.module.parameters()], allow_unused=True)
        run(weights).backward(inputs=[weights])
        side.optimizer.step()
        return slope, weights.grad

    agree(loop, moves=False, update=update)


@either_way
def test_a_backward_that_names_the_parameters_adds(wrap):
    def loop(side):
        wrap(side.module)(IDS, OFFSETS).sin().sum().backward(inputs=list(side.module.parameters()))
        side.optimizer.step()

    agree(loop)


@either_way
def test_eval_changes_no_gradient(wrap):
    def loop(side):
        weights = torch.ones(5, requires_grad=True)
        wrap(side.module.eval())(IDS, OFFSETS, weights).sin().sum().backward()
        side.optimizer.step()
        return weights.grad

    agree(loop)


def test_no_scale_or_clipping_gets_into_the_gradient_of_per_sample_weights():
    ours, theirs = twins(gradient_scale=0.125, max_gradient=0.01)
    slopes = []
    for side in (ours, theirs):
        weights = torch.ones(5, requires_grad=True)
        side.loss(weights).backward()
        slopes.append(weights.grad)
    torch.testing.assert_close(*slopes)


def test_an_update_in_backward_does_not_happen_in_eval():
    module = one_table(update="backward").eval()
    weights = torch.ones(5, requires_grad=True)
    module(IDS, OFFSETS, weights).sum().backward()
    torch.testing.assert_close(weights.grad, ROWS[IDS].sum(dim=1))
    assert torch.equal(rows_of(module), ROWS)


@either_update
@pytest.mark.parametrize("way", ["reentrant", "not reentrant", "compiled"])
def test_activation_checkpointing_round_two_lookups(way, update):
    def loop(side):
        scale = torch.tensor(1.5, requires_grad=True)

        def part(x):
            return (x * side.module(IDS, OFFSETS)).sin()

        def loss(x):
            parts = [checkpoint(part, x, use_reentrant=way == "reentrant") for _ in range(2)]
            return (parts[0] * parts[1] + side.module(IDS, OFFSETS)).sum()

        (compiled(loss) if way == "compiled" else loss)(scale).backward()
        side.optimizer.step()
        return scale.grad

    agree(loop, "adagrad", update=update)


@either_update
def test_accumulating_belongs_to_the_update_in_backward(update):
    def loop(side):
        if side.is_ours:
            with side.module.accumulating():
                side.loss().backward()
        else:
            side.loss().backward()
        assert torch.equal(side.rows(), ROWS)
        side.loss().backward()
        side.optimizer.step()

    agree(loop, "adagrad", update=update)
