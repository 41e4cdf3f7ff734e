"""Key tables through NumPy."""

import numpy as np
import pytest

import tbe_runtime as tbe


def key_table(**settings):
    table = {"name": "t", "dim": 2, "ids": "key"} | settings
    optimizer = {"type": "adagrad", "learning_rate": 1}
    return tbe.Embeddings({"tables": [table], "optimizer": optimizer, "runtime": {"threads": 1}})


def train(emb, keys):
    output, ticket = emb.forward(keys, np.arange(len(keys) + 1))
    emb.backward(ticket, np.ones_like(output))
    return output


def test_a_table_starts_empty_and_gives_each_key_a_row():
    emb = key_table(init_range=0)
    assert (emb.keys("t").shape, emb.read_table("t").shape) == ((0,), (0, 2))
    assert not train(emb, [2**63 - 1, -5]).any()
    assert emb.keys("t").tolist() == [-5, 2**63 - 1]
    np.testing.assert_allclose(emb.read_rows("t", [-5, 3]), [[-1, -1], [0, 0]])
    emb.write_rows("t", [3], [[7, 8]])
    emb.erase_rows("t", [-5, 1000])
    np.testing.assert_allclose(emb.read_table("t"), [[7, 8], [-1, -1]])
    assert emb.key_counts("t") == tbe.KeyCounts(2, 3, 0, 0, 0, 2, 2)
    assert (emb.tables["t"].has_keys, emb.tables["t"].rows) == (True, 0)


def test_a_table_that_is_copied_by_its_history_goes_on_alike():
    settings = {"rows": 40, "min_count": 2, "eviction": "lfu", "expire_steps": 9}
    first, second = key_table(**settings), key_table(**settings)
    batches = np.random.default_rng(0).zipf(1.1, (30, 25)) % 200
    for keys in batches[:15]:
        train(first, keys)
    train(second, [1000, 1000])
    second.set_keys("t", *first.key_history("t"))
    second.write_table("t", first.read_table("t"))
    second.write_table_state("t", first.read_table_state("t"))
    for keys in batches[15:]:
        np.testing.assert_array_equal(train(first, keys), train(second, keys))
    for ours, theirs in zip(first.key_history("t"), second.key_history("t"), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert second.key_counts("t").evicted > 0


def test_keys_are_admitted_early_at_the_stated_rate_and_never_late():
    emb = key_table(dim=1, min_count=2, count_memory="4MiB")
    train(emb, np.arange(262_144))
    before = emb.key_counts("t").held
    train(emb, np.arange(-10_000, 0))
    assert 0.002 < (emb.key_counts("t").held - before) / 10_000 < 0.008
    train(emb, np.arange(262_144))
    assert np.isin(np.arange(262_144), emb.keys("t")).all()


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda emb: emb.write_table("t", np.zeros((3, 2))), r"\(1, 2\)"),
        (lambda emb: emb.erase_rows("t", [1.5]), "keys"),
        (lambda emb: emb.set_keys("t", [1], [-1]), "negative"),
        (lambda emb: emb.keys("u"), "no table"),
        (lambda emb: emb.view("t"), "has keys"),
    ],
)
def test_a_bad_call_changes_nothing(call, says):
    emb = key_table()
    train(emb, [4])
    with pytest.raises(tbe.InputError, match=says):
        call(emb)
    assert emb.keys("t").tolist() == [4]


def test_settings_of_key_tables_are_not_ignored_elsewhere():
    with pytest.warns(UserWarning, match="min_count has no effect"):
        key_table(ids="hash", rows=5, min_count=2)
    with pytest.warns(UserWarning, match="eviction has no effect"):
        key_table(eviction="lfu")
    with pytest.raises(tbe.ConfigError, match="rows is missing"):
        key_table(ids="hash")
    with pytest.raises(tbe.ConfigError, match="power of two"):
        key_table(min_count=2, count_memory="5MB")
