"""`Embedding` and `EmbeddingBag` beside PyTorch's, and the way back through `to_plain`."""

import copy
import io
import pickle

import pytest
import torch
import torch._dynamo.testing
from torch import nn

import tbe_runtime.torch as tbe
from process_ranks import on_ranks
from tbe_runtime import ConfigError, InputError
from tbe_runtime.torch import arrays
from twins import IDS, OFFSETS, ROWS, RUNTIME

SGD = {"optimizer": {"learning_rate": 0.1}, "runtime": RUNTIME}


def pair(kind, *arguments, **options):
    made = []
    for library, settings in ((tbe, SGD), (nn, {})):
        torch.manual_seed(3)
        made.append(getattr(library, kind)(*arguments, **options, **settings))
    return made


def assert_same_steps(ours, theirs, *batch):
    optimizers = ours.optimizer, torch.optim.SGD(theirs.parameters(), 0.1)
    for _ in range(2):
        results = []
        for module, optimizer in zip((ours, theirs), optimizers, strict=True):
            own = [
                x.detach().requires_grad_() if x is not None and x.is_floating_point() else x
                for x in batch
            ]
            optimizer.zero_grad()
            output = module(*own)
            output *= 2
            output.sin().sum().backward()
            optimizer.step()
            results.append([output, *(x.grad for x in own if x is not None)])
        torch.testing.assert_close(*results)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("padding", [None, 0, -3])
@pytest.mark.parametrize("shape", [(), (0,), (7,), (2, 0), (2, 3, 4)])
@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
def test_an_embedding_starts_and_trains_as_pytorchs(shape, dtype, padding):
    ours, theirs = pair("Embedding", 5, 3, padding)
    assert_same_steps(ours, theirs, torch.randint(5, shape, dtype=dtype))
    assert repr(ours) == repr(theirs)


@pytest.mark.parametrize("padding", [None, 2])
@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize("form", ["offsets", "last offset", "matrix", "weights", "matrix weights"])
def test_a_bag_does_too(form, mode, padding):
    weighted = form.endswith("weights") and mode == "sum"
    ids = torch.tensor([[0, 2], [2, 2], [4, 1]]) if "matrix" in form else IDS
    offsets = None if "matrix" in form else OFFSETS if form == "last offset" else OFFSETS[:-1]
    options = {"mode": mode, "padding_idx": padding, "include_last_offset": form == "last offset"}
    weights = torch.rand(ids.shape) if weighted else None
    assert_same_steps(*pair("EmbeddingBag", 5, 3, **options), ids, offsets, weights)


def test_a_jagged_nested_tensor_is_a_batch_of_bags():
    ours, theirs = pair("EmbeddingBag", 5, 3)
    batch = torch.nested.nested_tensor_from_jagged(IDS, OFFSETS)
    torch.testing.assert_close(ours(batch), theirs(batch))


def test_a_pretrained_table_is_frozen_and_its_padding_row_reads_as_given_and_stays():
    assert not tbe.Embedding.from_pretrained(ROWS, **SGD)(IDS).requires_grad
    optimizer = {"type": "adam", "weight_decay": 0.5}
    module = tbe.Embedding.from_pretrained(ROWS, False, 2, optimizer=optimizer, runtime=RUNTIME)
    output = module(IDS)
    assert torch.equal(output, ROWS[IDS])
    output.sum().backward()
    module.optimizer.step()
    assert (module.weight != ROWS).any(dim=1).tolist() == [True, True, False, False, True]
    for value in (0, 7):
        module.weight.data[2] = value
        assert module(torch.tensor(2)).tolist() == [value] * 3


@pytest.mark.parametrize(
    "write",
    [
        lambda m: nn.init.xavier_uniform_(m.weight),
        lambda m: nn.init.trunc_normal_(m.weight, std=0.02),
        lambda m: nn.init.orthogonal_(m.weight),
        lambda m: nn.init.zeros_(m.weight),
        lambda m: nn.init.normal_(m.weight, generator=torch.Generator().manual_seed(9)),
        lambda m: m.weight.data.uniform_(-2, 2),
        lambda m: m.weight.data[1:3].normal_(),
        lambda m: m.weight.data[:, 1].fill_(4),
        lambda m: m.weight.data.T.mul_(torch.arange(40)),
        lambda m: m.weight.data.__setitem__(torch.tensor([1, 30]), 5),
        lambda m: m.weight.data.copy_(torch.arange(3)),
        lambda m: setattr(m.weight, "data", torch.ones(40, 3)),
        lambda m: m.reset_parameters(),
    ],
)
def test_the_weight_is_written_as_pytorchs_is(write, monkeypatch):
    monkeypatch.setattr(arrays, "_CHUNK", 1)
    made = pair("Embedding", 40, 3, padding_idx=0)
    for module in made:
        torch.manual_seed(5)
        write(module)
    torch.testing.assert_close(*(module(torch.arange(40)) for module in made))


def test_the_weight_is_read_as_pytorchs_is():
    def reads(module):
        weight = module.weight
        with torch.inference_mode():
            inferred = ROWS @ module.weight.T
        plain = weight.detach()
        return [
            [weight.shape[0], weight.requires_grad, plain[1, 2].item(), plain.tolist()],
            [inferred, weight[IDS], weight.norm(), plain.numpy(), copy.deepcopy(plain)],
            pickle.loads(pickle.dumps(plain)),
        ]

    torch.testing.assert_close(*map(reads, pair("Embedding", 5, 3)))


def test_what_would_miss_the_rows_is_refused():
    module = tbe.Embedding(5, 3, **SGD)
    with pytest.raises(RuntimeError, match="only through its lookups"):
        (ROWS @ module.weight.T).sum().backward()
    with pytest.raises(RuntimeError, match="only through its lookups"):
        sum(each.square().sum() for each in module.parameters()).backward()
    with pytest.raises(TypeError, match="replaced or tied"):
        module.weight = nn.Linear(3, 5).weight
    for each in module.parameters():
        nn.init.xavier_normal_(each.data)
    with pytest.raises(RuntimeError, match="placeholder"):
        module(IDS)
    module.load_state_dict({"weight": ROWS})
    assert torch.equal(module(IDS), ROWS[IDS])
    with pytest.raises(RuntimeError, match="inputs cannot name it"):
        module(IDS).sum().backward(inputs=[module.weight])
    with pytest.raises(RuntimeError, match="takes no hook"):
        module.weight.register_hook(print)
    with pytest.raises(RuntimeError, match="functional_call"):
        torch.func.functional_call(module, {"weight": ROWS}, IDS)
    with pytest.raises(AttributeError, match="padding_idx"):
        module.padding_idx = 1
    with pytest.raises(ValueError, match="read-only"):
        module.weight.detach().numpy()[0] = 1
    with torch.no_grad():
        next(module.parameters()).mul_(0.5)
    with pytest.raises(RuntimeError, match="placeholder"):
        module.state_dict()


def test_a_compiled_function_may_read_the_weight():
    def scores(module):
        return (
            module(IDS).to(module.weight.dtype) @ module.weight.detach().T / module.weight.shape[0]
        )

    ours, theirs = pair("Embedding", 5, 3)
    torch.testing.assert_close(torch.compile(scores, fullgraph=True)(ours), scores(theirs))
    with pytest.raises(Exception, match="only through its lookups"):
        torch.compile(lambda: ours.weight.sum(), fullgraph=True)().backward()


def test_a_nan_at_a_padded_place_skips_nothing():
    ours, theirs = pair("Embedding", 5, 3, padding_idx=0)
    for module, optimizer in (
        (ours, ours.optimizer),
        (theirs, torch.optim.SGD(theirs.parameters(), 0.1)),
    ):
        module(IDS).square().sum(dim=1).sqrt().sum().backward()
        optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize(
    "option",
    [{"max_norm": 1}, {"scale_grad_by_freq": True}, {"mode": "max"}, {"padding_idx": 5}],
)
def test_an_option_that_it_lacks_is_named(option):
    with pytest.raises(ConfigError, match=next(iter(option))):
        tbe.EmbeddingBag(5, 3, **option)


@pytest.mark.parametrize("padding", [None, 0])
def test_a_bad_batch_is_named(padding):
    module = tbe.EmbeddingBag(5, 3, padding_idx=padding, **SGD)
    with pytest.raises(InputError, match="id -1"):
        module(torch.tensor([[0, -1]]))
    with pytest.raises(InputError, match="offsets"):
        module(IDS, torch.tensor([0, 9]))
    with pytest.raises(InputError, match="two dimensions"):
        module(IDS)


def test_a_model_from_the_meta_device_trains():
    with torch.device("meta"):
        model = nn.Sequential(tbe.Embedding(5, 3, **SGD), nn.Linear(3, 1))
    model.to_empty(device="cpu")
    model[1].reset_parameters()
    before = model[0].weight.clone()
    model(IDS).sum().backward()
    model[0].optimizer.step()
    assert model[0].optimizer.param_groups[0]["params"][0] is next(model.parameters())
    assert not torch.equal(model[0].weight, before)


def doubled(module, inputs, output):
    return 2 * output


class Model(nn.Module):
    def __init__(self, bad_ids="error", pooling="mean"):
        super().__init__()
        tables = [
            {"name": "items", "rows": 5, "dim": 3, "pooling": pooling, "features": ["x", "y"]},
            {"name": "a.b", "rows": 5, "dim": 3, "pooling": "none" if pooling == "none" else "sum"},
        ]
        self.many = tbe.Embeddings({"tables": tables, "runtime": RUNTIME | {"bad_ids": bad_ids}})
        self.one = tbe.Embedding(5, 3, padding_idx=2, **SGD)
        self.bag = tbe.EmbeddingBag(5, 3, **SGD)
        self.top = nn.Linear(3, 1)
        self.optimizer = tbe.tables_optimizer(self)

    def forward(self, ids, offsets, weights=None):
        good = ids.clamp(0, 4)
        return self.many(ids, offsets, weights), self.top(self.one(good)), self.bag(good[None])


@pytest.mark.parametrize("pooling", ["mean", "none"])
@pytest.mark.parametrize("bad_ids", ["error", "skip", "row0"])
def test_a_plain_copy_gives_the_same_and_can_be_exported(bad_ids, pooling):
    def batch(ids, offsets):
        weights = [] if pooling == "none" else [torch.rand(len(ids))]
        return torch.tensor(ids), torch.tensor(offsets), *weights

    model = Model(bad_ids, pooling)
    model.one.register_forward_hook(doubled)
    plain = pickle.loads(pickle.dumps(tbe.to_plain(model)))
    torch.testing.assert_close(plain.state_dict(), model.state_dict())
    first = batch([0, 1, 2, 3, 4], [0, 1, 3, 3, 4, 4, 5])
    second = batch([4, 3 if bad_ids == "error" else 9, 1, 1, 0], [0, 2, 2, 3, 3, 4, 5])
    file = io.BytesIO()
    torch.export.save(torch.export.export(plain, first), file)
    for run in (plain, torch.export.load(file).module()):
        torch.testing.assert_close(run(*second), model(*second))


def test_one_graph_serves_a_model_through_a_warm_up():
    counter = torch._dynamo.testing.CompileCounterWithBackend("inductor")
    states = []
    for wrap in (lambda m: m, torch.compile(fullgraph=True, backend=counter)):
        torch.manual_seed(0)
        model = Model()
        run = wrap(model)
        schedule = torch.optim.lr_scheduler.LinearLR(model.optimizer, 0.1, total_iters=20)
        for step in range(20):
            outputs = run((IDS + step) % 5, torch.tensor([0, 1, 3, 3, 4, 4, 5]))
            sum(each.sin().sum() for each in outputs).backward()
            tbe.clip_grad_norm_(model, 1)
            model.optimizer.step()
            model.zero_grad()
            schedule.step()
        states.append(model.state_dict())
    assert counter.frame_count == 1
    torch.testing.assert_close(*states)


def first_rows(shared_out):
    arrays._CHUNK, arrays._MOST_DRAWN_ALIKE = 1, 10 if shared_out else 1000
    torch.manual_seed(torch.distributed.get_rank())
    return tbe.Embedding(100, 2, **SGD).weight.detach().clone()


@pytest.mark.parametrize("shared_out", [False, True])
def test_the_first_rows_are_those_of_rank_0_at_any_number_of_ranks(shared_out):
    (alone,) = on_ranks(1, first_rows, shared_out)
    torch.testing.assert_close(on_ranks(3, first_rows, shared_out), [alone] * 3, rtol=0, atol=0)
    assert (len(alone.unique()), alone.std().item()) == (200, pytest.approx(1, abs=0.2))
