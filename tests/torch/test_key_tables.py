"""Key tables in the PyTorch modules."""

import copy
import io

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import nn

import tbe_runtime
import tbe_runtime.torch as tbe

RUNTIME = {"backend": "cpu", "threads": 1}
KEYS = torch.tensor([-(2**63), -3, 0, 5, 2**40, 2**63 - 1])
OFFSETS = torch.arange(0, 25, 2)


def many(**settings):
    tables = [
        {"name": "user", "dim": 4, "ids": "key", "pooling": "mean", "padding_id": -1} | settings,
        {"name": "item", "dim": 2, "rows": 60},
    ]
    optimizer = {"type": "adam", "weight_decay": 0.5, "weight_decay_mode": "decouple_global"}
    return tbe.Embeddings({"seed": 1, "tables": tables, "optimizer": optimizer, "runtime": RUNTIME})


def batch_of(step):
    ids = torch.randint(60, (24,), generator=torch.Generator().manual_seed(step))
    ids[:12] = ids[:12] % 30 * 2**35 - 1
    return ids, OFFSETS


def train(module, steps):
    for step in steps:
        (module(*batch_of(step)) - 1).square().sum().backward()
        module.optimizer.step()


@pytest.mark.parametrize("compiled", [False, True])
def test_it_trains_and_clips_as_pytorchs_table_does_on_row_numbers(compiled):
    ours = tbe.Embedding(
        100, 3, table={"ids": "key"}, optimizer={"type": "adagrad"}, runtime=RUNTIME
    )
    ours.tables.set_keys("weight", KEYS)
    theirs = nn.Embedding.from_pretrained(torch.tensor(ours.tables.read_table("weight")), False)
    assert 0.5 < theirs.weight.std() < 1.5
    ours.reset_parameters()
    optimizer = torch.optim.Adagrad(theirs.parameters(), 0.01, eps=1e-8)
    call = torch.compile(ours, backend="aot_eager") if compiled else ours
    for step in range(5):
        draws = torch.Generator().manual_seed(step)
        for rows in torch.randint(min(6, 2 + 2 * step), (2, 2, 5), generator=draws):
            factors = torch.randn(2, 5, 3, generator=draws)
            (call(KEYS[rows]) * factors).sum().backward()
            (theirs(rows) * factors).sum().backward()
        norm = nn.utils.clip_grad_norm_(theirs.parameters(), 1)
        torch.testing.assert_close(tbe.clip_grad_norm_(ours, 1), norm)
        for each in (ours.optimizer, optimizer):
            each.step()
            each.zero_grad()
    torch.testing.assert_close(ours(KEYS), theirs.weight)


@pytest.mark.parametrize("optimizer_first", [False, True])
def test_state_dicts_resume_to_the_same_bits(optimizer_first):
    settings = {"rows": 12, "min_count": 2, "eviction": "lfu", "count_memory": "4MiB"}
    whole, resumed = many(**settings, weight_decay=0), many(**settings, weight_decay=0)
    train(whole, range(6))
    train(resumed, range(50, 53))
    torch.save((whole.state_dict(), whole.optimizer.state_dict()), file := io.BytesIO())
    file.seek(0)
    loads = list(zip((resumed, resumed.optimizer), torch.load(file), strict=True))
    for target, state in reversed(loads) if optimizer_first else loads:
        target.load_state_dict(state)
    for module in (whole, resumed):
        train(module, range(6, 14))
    assert whole.tables.key_counts("user").evicted > 0
    ours, theirs = resumed.state_dict(), whole.state_dict()
    assert all(torch.equal(ours[key], theirs[key]) for key in theirs if ".user." in key)


def test_an_earlier_optimizer_state_leaves_the_rows_and_a_shorter_life_drops_the_old_ones():
    module = many()
    empty = copy.deepcopy(module.optimizer.state_dict())
    train(module, range(4))
    saved = module.state_dict()
    module.optimizer.load_state_dict(empty)
    torch.testing.assert_close(module.state_dict(), saved, rtol=0, atol=0)
    assert not module.tables.read_table_state("user").any()

    brief = many(expire_steps=2)
    brief.load_state_dict(saved)
    young = saved["embedding_bags.user.ages"] < 2
    assert 0 < young.sum() < len(young)
    for part in ("keys", "weight"):
        key = f"embedding_bags.user.{part}"
        assert torch.equal(brief.state_dict()[key], saved[key][young])


def test_keys_and_weights_alone_load_and_weights_alone_do_not():
    trained, fresh = many(), many()
    train(trained, range(3))
    state = {k: v for k, v in trained.state_dict().items() if k.endswith((".keys", ".weight"))}
    fresh.load_state_dict(state)
    torch.testing.assert_close(fresh(*batch_of(1)), trained(*batch_of(1)))
    del state["embedding_bags.user.keys"]
    with pytest.raises(tbe_runtime.InputError, match="needs its keys"):
        fresh.load_state_dict(state)


def test_a_plain_copy_gives_the_same_outputs_for_known_unknown_and_padding_ids():
    settings = {"padding_idx": -1, "table": {"ids": "key"}, "runtime": RUNTIME}
    model = nn.ModuleList(
        [many(), tbe.Embedding(99, 2, **settings), tbe.EmbeddingBag(99, 2, **settings)]
    )

    def outputs(modules, step):
        ids, offsets = batch_of(step)
        ids[1] = -1
        return modules[0](ids, offsets), modules[1](ids), modules[2](ids, offsets[:-1])

    assert not outputs(tbe.to_plain(model), 0)[1].any()
    sum(each.sum() for each in outputs(model, 0)).backward()
    tbe.tables_optimizer(model).step()
    plain = copy.deepcopy(tbe.to_plain(model))
    for step in (0, 1):
        torch.testing.assert_close(outputs(plain, step), outputs(model, step))


def test_a_frozen_table_makes_no_rows():
    module = many()
    module.embedding_bags["user"].weight.requires_grad_(False)
    train(module, range(2))
    assert module.tables.key_counts("user").held == 0


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_what_needs_a_matrix_is_refused_by_name(tmp_path):
    module = many()
    weight = module.embedding_bags["user"].weight
    for call in (nn.init.normal_, nn.init.zeros_, torch.sum):
        with pytest.raises(tbe_runtime.InputError, match="rows form no matrix"):
            call(weight)
    with pytest.raises(dcp.CheckpointException, match="module's save and load"):
        dcp.save(module.state_dict(), checkpoint_id=tmp_path)
    with pytest.raises(tbe_runtime.ConfigError, match="starts with no rows"):
        tbe.Embedding.from_pretrained(torch.ones(2, 2), table={"ids": "key"})
