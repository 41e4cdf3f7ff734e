"""PyTorch's contract on one rank. The right result is that of its own EmbeddingBag."""

import copy
import gc
import io

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import tbe_runtime
from tbe_runtime.shampoo import Shampoo
from tbe_runtime.torch import Embeddings, clip_grad_norm_, tables_optimizer
from twins import IDS, OFFSETS, ROWS, RUNTIME, agree, one_table, rows_of, twins


def compiled(function):
    return torch.compile(function, fullgraph=True, backend="aot_eager")


either_way = pytest.mark.parametrize("wrap", [lambda f: f, compiled], ids=["eager", "compiled"])
either_update = pytest.mark.parametrize("update", ["step", "backward"])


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


def test_clearing_the_state_starts_the_optimizer_afresh():
    module = one_table("adam")
    for _ in range(2):
        module.optimizer.state.clear()
        module(IDS, OFFSETS).sum().backward()
        module.optimizer.step()
    assert module.tables.steps == 1
    torch.testing.assert_close(rows_of(module)[0], ROWS[0] - 0.2)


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


@either_way
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_a_cast_changes_the_output_and_not_the_rows(dtype, wrap):
    model = nn.ModuleList([one_table(), nn.Linear(3, 1)]).to(dtype)
    output = wrap(model[0])(IDS, OFFSETS, torch.ones(5, dtype=dtype, requires_grad=True))
    assert (output.dtype, torch.equal(rows_of(model[0]), ROWS)) == (dtype, True)
    model[1](output).sum().backward()
    model[0].optimizer.step()
    assert not torch.equal(rows_of(model[0]), ROWS)
    assert model.float()[0](IDS, OFFSETS).dtype == torch.float32


@pytest.mark.parametrize("as_file", [False, True])
def test_the_first_rows_follow_pytorchs_seed_unless_one_is_set(tmp_path, as_file):
    def rows(seed, setting=""):
        config = {"tables": [{"name": "t", "rows": 5, "dim": 3}], "seed": 7 if setting else None}
        if as_file:
            config = tmp_path / "job.toml"
            config.write_text(setting + '\n[[tables]]\nname = "t"\nrows = 5\ndim = 3\n')
        torch.manual_seed(seed)
        return rows_of(Embeddings(config)).tolist()

    assert rows(1) == rows(1) != rows(2)
    assert rows(1, "seed = 7") == rows(2, "seed = 7")


def test_a_loop_that_never_steps_is_told_both_remedies(tmp_path):
    remedies = r'optimizer\.step\(\).*update="backward"'
    model = nn.ModuleList([one_table(), nn.Linear(3, 1)])
    dense = torch.optim.SGD(model.parameters(), 0.1)

    def iteration():
        model.zero_grad()
        model[1](model[0](IDS, OFFSETS)).sum().backward()
        dense.step()

    iteration()
    with pytest.raises(tbe_runtime.InputError, match=remedies):
        model[0].save(tmp_path)
    with pytest.raises(RuntimeError, match=remedies):
        iteration()
    with pytest.raises(RuntimeError, match=remedies):
        model.state_dict()
    model[0].optimizer.step()
    for _ in range(3):
        iteration()


@pytest.mark.parametrize("passes", [3, 2000])
def test_so_is_one_that_has_no_other_optimizer(passes):
    def train():
        module = one_table()
        for _ in range(passes):
            module(IDS, OFFSETS).sum().backward()
        del module
        gc.collect()

    kind, told = (RuntimeError, pytest.raises) if passes > 1000 else (UserWarning, pytest.warns)
    with told(kind, match="never stepped"):
        train()


def test_tables_built_before_the_process_group_are_refused(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(tbe_runtime.ConfigError, match="init_process_group"):
        one_table()


@pytest.mark.parametrize("strict", [False, True])
def test_export_and_copies_name_to_plain(strict):
    module = one_table()
    with pytest.raises(Exception, match="to_plain"):
        torch.export.save(torch.export.export(module, (IDS, OFFSETS), strict=strict), io.BytesIO())
    with pytest.raises(TypeError, match="to_plain"):
        copy.deepcopy(module)


@pytest.mark.parametrize("by_module", [False, True])
def test_a_scheduler_resumes_after_a_load(tmp_path, by_module):
    def schedule(module, last_epoch):
        if by_module:
            return torch.optim.lr_scheduler.OneCycleLR(
                module.optimizer, 0.5, 9, last_epoch=last_epoch
            )
        return torch.optim.lr_scheduler.LambdaLR(
            module.optimizer, lambda n: 1 / (n + 1), last_epoch
        )

    first, second = one_table("adam"), one_table("adam")
    original = schedule(first, -1)
    for _ in range(3):
        first(IDS, OFFSETS).sum().backward()
        first.optimizer.step()
        original.step()
    (first if by_module else first.tables).save(tmp_path)
    second.load(tmp_path)
    assert schedule(second, 2).get_last_lr() == pytest.approx(original.get_last_lr())


def test_one_optimizer_steps_all_tables_and_skips_them_all():
    model = nn.ModuleList([one_table(), one_table("adagrad")])
    optimizer = tables_optimizer(model)
    torch.optim.lr_scheduler.ConstantLR(optimizer, 0.5)
    scaler = torch.amp.GradScaler("cpu")
    for factor in (torch.inf, 1):
        scaler.scale(
            factor * model[0](IDS, OFFSETS).sum() + model[1](IDS, OFFSETS).sum()
        ).backward()
        scaler.step(optimizer)
        scaler.update()
    assert [module.tables.steps for module in model] == [1, 1]
    torch.testing.assert_close([rows_of(module)[0] for module in model], [ROWS[0] - 0.05] * 2)


def test_shampoo_passes_over_frozen_unused_and_empty_parameters():
    def trained(with_others):
        torch.manual_seed(0)
        used, frozen, unused = nn.Linear(3, 4), nn.Linear(2, 2), nn.Linear(2, 2)
        model = nn.ModuleList([one_table(), frozen.requires_grad_(False), used, unused])
        before = copy.deepcopy([frozen.weight, unused.weight])
        settings = {"weight_decay": 0.1, "precondition_frequency": 2}
        shampoo = Shampoo((model if with_others else used).parameters(), settings, RUNTIME)
        for _ in range(5):
            model.zero_grad()
            used(model[0](IDS, OFFSETS)).square().sum().backward()
            shampoo.step()
            model[0].optimizer.step()
        torch.testing.assert_close([frozen.weight, unused.weight], before, rtol=0, atol=0)
        return used.weight

    assert torch.equal(trained(True), trained(False))


def test_the_ops_stay_out_of_cuda_graphs():
    for name in ("forward", "lookup", "backward", "pick_features", "rows"):
        assert torch.Tag.cudagraph_unsafe in getattr(torch.ops.tbe, name).default.tags
