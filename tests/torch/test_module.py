"""The module, against PyTorch's own EmbeddingBag and optimizers."""

import copy
import gc
import subprocess
import weakref
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend

import tbe_runtime
from tbe_runtime.torch import Embeddings, to_plain

IDS, OFFSETS = torch.tensor([0, 2, 2, 1, 4]), torch.tensor([0, 2, 3, 3, 5])
TABLES = [{"name": "a", "rows": 3, "dim": 4}, {"name": "b", "rows": 5, "dim": 3}]


def make(tables=TABLES, output_dtype=torch.float32, update="step", **optimizer):
    tables = [table | {"init_range": 1} for table in tables]
    config = {"seed": 1, "tables": tables, "optimizer": {"learning_rate": 0.1} | optimizer}
    config["runtime"] = {"backend": "cpu", "threads": 1}
    return Embeddings(config, None, output_dtype, update=update)


def train(module, loss):
    loss.backward()
    module.optimizer.step()


def weights_of(module):
    return list(module.state_dict().values())


class Model(nn.Module):
    def __init__(self, **optimizer):
        super().__init__()
        torch.manual_seed(0)
        self.embeddings = make(**optimizer)
        self.top = nn.Linear(7, 1)

    def forward(self, *batch):
        return (self.top(self.embeddings(*batch)) - 1).square().mean()


class Jagged:
    """As much of a KeyedJaggedTensor as the module uses."""

    def __init__(self, keys, values, offsets, weights=None):
        self.keys = lambda: keys
        self.values = lambda: values
        self.offsets = lambda: offsets
        self.weights_or_none = lambda: weights
        self.variable_stride_per_key = lambda: False


@pytest.mark.parametrize("compiled", [False, True])
def test_steps_under_a_scheduler_agree_with_embedding_bags(compiled):
    ours = make(type="adagrad")
    bags = [nn.EmbeddingBag.from_pretrained(w, freeze=False, mode="sum") for w in weights_of(ours)]
    theirs = torch.optim.Adagrad([bag.weight for bag in bags], lr=0.1, eps=1e-8)
    schedulers = [
        torch.optim.lr_scheduler.ExponentialLR(each, 0.5) for each in (ours.optimizer, theirs)
    ]
    run = torch.compile(ours, fullgraph=True, backend="aot_eager") if compiled else ours
    for _ in range(3):
        factors = torch.rand(5, requires_grad=True)
        parts = (
            bags[0](IDS[:3], OFFSETS[:2], factors[:3]),
            bags[1](IDS[3:], torch.tensor([0, 0]), factors[3:]),
        )
        expected = torch.cat(parts, dim=1)
        theirs.zero_grad()
        expected.sin().sum().backward()
        expected_slope, factors.grad = factors.grad, None
        output = run(IDS, OFFSETS, factors)
        output.sin().sum().backward()
        torch.testing.assert_close(output, expected)
        torch.testing.assert_close(factors.grad, expected_slope)
        for scheduler in schedulers:
            scheduler.optimizer.step()
            scheduler.step()
    torch.testing.assert_close(weights_of(ours), [bag.weight for bag in bags])


@pytest.mark.parametrize("compiled", [False, True])
def test_no_grad_only_looks_up(compiled):
    module = make()
    run = torch.compile(module, fullgraph=True, backend="aot_eager") if compiled else module
    with torch.no_grad():
        assert not run(IDS, OFFSETS).requires_grad
    with torch.inference_mode():
        expected = run(IDS, OFFSETS)
    assert torch.equal(run(IDS, OFFSETS), expected)
    assert sum(each.numel() for each in module.parameters()) == 0


@pytest.mark.parametrize("rate", [float, torch.tensor])
def test_a_warm_up_of_10000_steps_compiles_once_and_ends_as_the_eager_run(rate):
    counter = CompileCounterWithBackend("inductor")
    models = Model(), Model()
    for model, run in zip(
        models, (models[0], torch.compile(models[1], fullgraph=True, backend=counter)), strict=True
    ):
        optimizer = model.embeddings.optimizer
        model.embeddings.set_learning_rate(rate(1e-3))
        warm_up = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: (step + 1) / 10_000)
        for step in range(10_000):
            run((IDS + step) % 3, OFFSETS).backward()
            optimizer.step()
            warm_up.step()
        assert model.embeddings.tables.hyperparameters()["learning_rate"] == pytest.approx(1e-3)
    assert counter.frame_count == 1
    torch.testing.assert_close(weights_of(models[1]), weights_of(models[0]))
    assert not torch.allclose(weights_of(models[0])[0], weights_of(Model())[0], atol=0.05)


def test_one_dynamic_graph_takes_batches_of_any_size():
    counter = CompileCounterWithBackend("inductor")
    eager, compiled = Model(), Model()
    run = torch.compile(compiled, fullgraph=True, dynamic=True, backend=counter)
    for samples in (4, 9, 6):
        batch = torch.arange(4 * samples) % 3, torch.arange(0, 4 * samples + 1, 2)
        train(eager.embeddings, eager(*batch))
        train(compiled.embeddings, run(*batch))
    assert counter.frame_count == 1
    torch.testing.assert_close(weights_of(compiled), weights_of(eager))


def test_saved_state_resumes_to_the_same_bits(tmp_path):
    def steps(model):
        for _ in range(3):
            train(model.embeddings, model(IDS, OFFSETS))

    first, second = Model(type="adam"), Model(type="adam")
    first.embeddings.set_learning_rate(0.3)
    steps(first)
    torch.save((first.state_dict(), first.embeddings.optimizer.state_dict()), tmp_path / "saved")
    weights, optimizer = torch.load(tmp_path / "saved")
    assert list(weights)[:2] == [f"embeddings.embedding_bags.{name}.weight" for name in "ab"]
    second.load_state_dict(weights)
    second.embeddings.optimizer.load_state_dict(optimizer)
    steps(first)
    steps(second)
    torch.testing.assert_close(weights_of(second), weights_of(first), rtol=0, atol=0)


def test_a_state_dict_that_does_not_fit_is_refused():
    module = make()
    before = module.state_dict()
    with pytest.raises(
        RuntimeError, match=r"(?s)Missing.*embedding_bags.a.weight.*Unexpected.*other"
    ):
        module.load_state_dict({"other": torch.ones(1)})
    with pytest.raises(tbe_runtime.InputError, match=r"b.weight must have the shape \(5, 3\)"):
        module.load_state_dict(dict.fromkeys(before, torch.zeros(3, 4)))
    with pytest.raises(tbe_runtime.InputError, match="is adam, not sgd"):
        module.optimizer.load_state_dict(make(type="adam").optimizer.state_dict())
    with pytest.raises(TypeError, match="state_dict"):
        copy.deepcopy(module)
    torch.testing.assert_close(module.state_dict(), before)


def test_a_scheduler_scales_a_tables_own_rate_too():
    module = make([TABLES[0], TABLES[1] | {"learning_rate": 1}])
    torch.optim.lr_scheduler.ConstantLR(module.optimizer, 0.5)
    before = weights_of(module)
    train(module, module(IDS, OFFSETS).sum())
    moved = [(old - new).max().item() for old, new in zip(before, weights_of(module), strict=True)]
    assert moved == pytest.approx([2 * 0.05, 0.5], abs=1e-6)


def test_accumulated_gradients_that_cancel_leave_the_weights():
    module = make(type="adagrad", output_dtype=torch.bfloat16, update="backward")
    before = weights_of(module)
    with module.accumulating():
        module(IDS, OFFSETS).sum().backward()
    output = module(IDS, OFFSETS)
    (-output.sum()).backward()
    assert (output.dtype, module.tables.steps) == (torch.bfloat16, 1)
    torch.testing.assert_close(weights_of(module), before)


def test_a_jagged_batch_may_have_other_features_in_another_order():
    module = make([TABLES[0] | {"features": ["x", "y"]}, TABLES[1] | {"features": ["x"]}]).eval()
    batch = Jagged(
        ["z", "y", "x"],
        torch.tensor([9, 1, 2, 0]),
        torch.tensor([0, 1, 2, 4]),
        torch.tensor([1.0, 2, 3, 4]),
    )
    a, b = weights_of(module)
    expected = {"x@a": 3 * a[2] + 4 * a[0], "y": 2 * a[1], "x@b": 3 * b[2] + 4 * b[0]}
    torch.testing.assert_close(
        module.split(module(batch)), {key: row[None] for key, row in expected.items()}
    )
    plain = to_plain(module)
    torch.testing.assert_close(plain.split(plain(batch)), module.split(module(batch)))
    with pytest.raises(tbe_runtime.InputError, match="no feature 'y'"):
        module(Jagged(["x"], IDS, OFFSETS))


@pytest.mark.parametrize("compiled", [False, True])
def test_a_dropped_output_frees_its_ticket_and_a_dropped_module_its_tables(compiled):
    module = make([{"name": "a", "rows": 5, "dim": 1, "placement": "cached"}])
    run = torch.compile(module, fullgraph=True, backend="aot_eager") if compiled else module
    held = run(torch.tensor([0]), torch.tensor([0, 1]))
    run(torch.tensor([1]), torch.tensor([0, 1]))
    assert module.tables.cache_counts("a").evictions == 0
    del held
    run(torch.tensor([1]), torch.tensor([0, 1]))
    assert module.tables.cache_counts("a").evictions == 1
    tables = weakref.ref(module.tables)
    del module, run
    torch.compiler.reset()
    gc.collect()
    assert tables() is None


def test_the_plain_api_gives_tensors_for_tensors():
    tables = make().tables
    output, ticket = tables.forward(IDS.int(), OFFSETS, dtype=torch.bfloat16)
    assert (type(output), output.dtype) == (torch.Tensor, torch.bfloat16)
    with pytest.raises(tbe_runtime.InputError, match="float64 do not convert"):
        tables.backward(ticket, torch.full((2, 7), 0.1, dtype=torch.float64))
    tables.backward(ticket, torch.ones(7, 2, dtype=torch.bfloat16).T)
    tables.write_rows("a", IDS[:1], torch.full((1, 4), 3, dtype=torch.bfloat16))
    assert tables.read_rows("a", IDS[:1]).tolist() == [[3] * 4]


@pytest.mark.parametrize("offsets", [[0, 100_000, 3], [0, 4, 3], [1, 2, 3], [0, 3], [0, 1, 2]])
def test_bad_offsets_are_refused_before_features_are_reordered(offsets):
    with pytest.raises(tbe_runtime.InputError, match="offsets must"):
        make()(Jagged(["b", "a"], torch.tensor([0, 1, 2]), torch.tensor(offsets)))


def test_two_compiled_forwards_of_one_batch_make_one_update():
    def twice(module):
        return (2 * module(IDS, OFFSETS)).sum() + module(IDS, OFFSETS).sum()

    eager, compiled = make(), make()
    train(eager, twice(eager))
    train(compiled, torch.compile(twice, fullgraph=True)(compiled))
    assert compiled.tables.steps == 1
    torch.testing.assert_close(weights_of(compiled), weights_of(eager))


def test_a_subclass_keeps_its_own_parameters_in_the_state_dict():
    class Scaled(Embeddings):
        def __init__(self, scale):
            super().__init__({"tables": TABLES, "runtime": {"backend": "cpu"}})
            self.scale = nn.Parameter(torch.tensor(scale))
            self.top = nn.Linear(7, 1)

    saved, loaded = Scaled(2.0), Scaled(3.0)
    loaded.load_state_dict(saved.state_dict())
    assert loaded.scale == 2
    assert torch.equal(loaded.top.weight, saved.top.weight)


def test_a_frozen_module_only_looks_up_and_a_traced_one_follows_its_input():
    module = make().requires_grad_(False)
    assert not module(IDS, OFFSETS).requires_grad
    traced = torch.jit.trace(module, (IDS, OFFSETS))
    assert torch.equal(traced(IDS // 2, OFFSETS), module(IDS // 2, OFFSETS))


def test_a_tables_group_changes_that_table_alone():
    module = make([TABLES[0], TABLES[1] | {"learning_rate": 0.5}])
    module.optimizer.param_groups[1]["weight_decay"] = 0.25
    train(module, module(IDS, OFFSETS).sum())
    assert module.tables.hyperparameters("b") == {"learning_rate": 0.5, "weight_decay": 0.25}
    assert module.tables.hyperparameters()["weight_decay"] == 0


@pytest.mark.parametrize("way", ["state_dict", "checkpoint"])
def test_changed_hyperparameters_are_saved(tmp_path, way):
    first, second = make(type="adam"), make(type="adam")
    train(first, first(IDS, OFFSETS).sum())
    first.optimizer.set_hyperparameters(gradient_scale=0.5)
    first.set_learning_rate(0.03)
    if way == "checkpoint":
        first.save(tmp_path)
        second.load(tmp_path)
    else:
        second.load_state_dict(first.state_dict())
        second.optimizer.load_state_dict(first.optimizer.state_dict())
    assert second.optimizer.param_groups[0]["lr"] == 0.03
    for module in (first, second):
        train(module, module(IDS, OFFSETS).sum())
    torch.testing.assert_close(weights_of(second), weights_of(first), rtol=0, atol=0)


def test_pytorch_loads_what_tbe_exports(tmp_path):
    saved, loaded = make([TABLES[0] | {"precision": "bf16"}, TABLES[1]]), make()
    train(saved, saved(IDS, OFFSETS).sum())
    saved.save(tmp_path)
    tool = Path(__file__).parents[2] / "build/bin/tbe"
    subprocess.run([tool, "export", tmp_path, tmp_path / "tables"], check=True, timeout=100)
    loaded.load_state_dict(load_file(tmp_path / "tables"))
    torch.testing.assert_close(weights_of(loaded), weights_of(saved), rtol=0, atol=0)
    shard = load_file(tmp_path / "000001-step-1/rank-00000.safetensors")
    assert torch.equal(shard["tables.a.weights"], weights_of(saved)[0].bfloat16())
