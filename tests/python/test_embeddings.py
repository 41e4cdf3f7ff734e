"""The tables on NumPy arrays, against NumPy's own arithmetic."""

import gc
import pickle
import threading
import weakref

import numpy as np
import pytest

import tbe_runtime as tbe

RUNTIME = {"backend": "cpu", "threads": 1, "timeout_seconds": 60}
IDS, OFFSETS = np.array([0, 2, 2]), np.array([0, 2, 3])


def make(table=None, communicator=None, **optimizer):
    table = {"name": "t", "rows": 3, "dim": 2} | (table or {})
    config = {"tables": [table], "optimizer": {"learning_rate": 1} | optimizer, "runtime": RUNTIME}
    emb = tbe.Embeddings(config, communicator)
    emb.write_table("t", [[1, 2], [3, 4], [5, 6]])
    return emb


class Foreign:
    """An array of a library that only speaks DLPack."""

    def __init__(self, array, device=(1, 0)):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = lambda: device


def test_a_large_output_takes_the_memory_of_a_dead_one_and_never_of_one_with_a_view():
    emb = make()
    offsets = np.arange(50_001)

    def look_up(row):
        return emb.lookup(np.full(50_000, row), offsets)

    view = look_up(0)[7:9, 1]
    address = look_up(1).ctypes.data
    kept = [look_up(2) for _ in range(6)]
    assert (kept[0].ctypes.data, address % 64) == (address, 0)
    assert len({each.ctypes.data for each in kept}) == 6
    assert view.tolist() == [2, 2]
    assert all((each == [5, 6]).all() and each.flags.writeable for each in kept)


def test_a_started_backward_holds_a_gradient_that_only_a_capsule_owned():
    emb = make()
    ticket = emb.forward(IDS, OFFSETS)[1]
    gradient = np.ones((2, 2), np.float32)
    alive = weakref.ref(gradient)
    # This is how the converted copy of a tensor on a GPU is passed.
    emb._native.start_backward(ticket._native, gradient.__dlpack__(), True)
    del gradient
    assert alive() is not None
    emb.wait()
    assert alive() is None


def test_a_step_in_halves_keeps_its_arrays_alive():
    emb = make()
    emb.start_prepare(IDS, OFFSETS)
    first = emb.wait()
    emb.start_forward(first, dtype=np.float16)
    with pytest.raises(tbe.InputError, match="wait for it first"):
        emb.lookup(IDS, OFFSETS)
    out, ticket = emb.wait()
    assert (out.dtype, out.tolist(), bool(first)) == (np.float16, [[6, 8], [5, 6]], False)
    emb.start_backward(ticket, [[1, 1], [2, 2]])
    others = [np.full((2, 2), 9, np.float32) for _ in range(100)]
    assert emb.wait() is None
    del others
    assert emb.read_table("t").tolist() == [[0, 1], [3, 4], [2, 3]]
    with pytest.raises(tbe.InputError, match="none to wait for"):
        emb.wait()


@pytest.mark.parametrize("seed", range(4))
def test_random_steps_agree_with_numpy(seed):
    random = np.random.default_rng(seed)
    tables = [
        {"name": "a", "rows": np.int64(9), "dim": 5, "features": ["x", "y"], "pooling": "mean"},
        {"name": 'b "\N{SNOWMAN}"\n', "rows": 4, "dim": 3, "placement": "cached"},
    ]
    emb = tbe.Embeddings(
        {"tables": tables, "optimizer": {"learning_rate": 0.5}, "runtime": RUNTIME}
    )
    expected = [emb.read_table(table["name"]).astype(float) for table in tables]
    for samples in (3, 0, 7):
        lengths = random.integers(4, size=3 * samples)
        offsets = np.concatenate([[0], lengths.cumsum()])
        ids = random.integers(4, size=offsets[-1])
        weights = random.random(len(ids), np.float32)
        grad = random.random((samples, 13), np.float32)
        out, ticket = emb.forward(ids, offsets, weights)
        of_weights = emb.backward(ticket, grad, weight_gradient=True)

        pooled, before = np.zeros((samples, 13)), [each.copy() for each in expected]
        for i, bag in enumerate(np.repeat(np.arange(3 * samples), lengths)):
            feature, sample = divmod(bag, samples)
            t, columns = feature // 2, slice(5 * feature, 5 * feature + 5)
            share = 1 if t else 1 / lengths[bag]
            pooled[sample, columns] += share * weights[i] * before[t][ids[i]]
            expected[t][ids[i]] -= 0.5 * share * weights[i] * grad[sample, columns]
            slope = share * grad[sample, columns] @ before[t][ids[i]]
            assert of_weights[i] == pytest.approx(slope, abs=1e-5)
        np.testing.assert_allclose(out, pooled, atol=1e-5)
    for table, rows in zip(tables, expected, strict=True):
        np.testing.assert_allclose(emb.read_table(table["name"]), rows, atol=1e-5)
    assert (emb.steps, emb.features[:2]) == (3, ("x", "y"))


def test_a_returned_array_is_never_overwritten_and_outlives_the_tables():
    emb = make()
    first, ticket = emb.forward(IDS, OFFSETS)
    table, view = emb.read_table("t"), emb.view("t")
    emb.backward(ticket, np.ones((2, 2)))
    assert not ticket
    assert emb.lookup(IDS, OFFSETS).tolist() == [[3, 5], [3, 4]]
    ticket = emb.prepare(IDS, OFFSETS)
    del emb
    gc.collect()
    assert first.tolist() == [[6, 8], [5, 6]]
    assert table[0].tolist() == [1, 2]
    assert np.from_dlpack(view.weights)[0].tolist() == [0, 1]


@pytest.mark.parametrize(
    "change",
    [
        lambda ids: ids.tolist(),
        lambda ids: ids.astype(np.int32),
        lambda ids: ids.astype(np.uint8),
        lambda ids: ids.astype(np.uint64),
        lambda ids: ids.astype(">i8"),
        lambda ids: ids.astype(np.float64),
        lambda ids: np.repeat(ids, 2)[::2],
        lambda ids: np.frombuffer(b"\0" + ids.tobytes(), np.int64, offset=1),
        Foreign,
    ],
)
def test_ids_are_converted_where_nothing_is_lost(change):
    emb = make()
    for ids, offsets in [(change(IDS), OFFSETS), (IDS, change(OFFSETS))]:
        assert emb.lookup(ids, offsets).tolist() == [[6, 8], [5, 6]]


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda e, t: e.lookup(IDS + 0.5, OFFSETS), "indices must be int64 or int32"),
        (lambda e, t: e.lookup(IDS > 0, OFFSETS), "bool"),
        (lambda e, t: e.lookup(IDS.astype(np.uint64) + np.uint64(2**63), OFFSETS), "uint64"),
        (lambda e, t: e.lookup(IDS[None], OFFSETS), "one dimension"),
        (lambda e, t: e.lookup(IDS, None), "offsets must be an array"),
        (lambda e, t: e.lookup(IDS, []), "1 x samples \\+ 1"),
        (lambda e, t: e.lookup(IDS + 1, OFFSETS), "id 3"),
        (lambda e, t: e.lookup(IDS, OFFSETS, []), "weights must have the shape"),
        (lambda e, t: e.lookup(Foreign(IDS, (2, 0)), OFFSETS), "in host memory"),
        (lambda e, t: e.lookup(IDS, OFFSETS, dtype="bfloat16"), "NumPy has no"),
        (lambda e, t: e.lookup(IDS, OFFSETS, out=np.zeros((2, 2), "f").T), "contiguous"),
        (lambda e, t: e.lookup(IDS, OFFSETS, out=np.zeros((1, 4), "f")), "shape"),
        (lambda e, t: e.backward(t, np.full((2, 2), 0.1)), "float64 do not convert"),
        (lambda e, t: e.backward(t, np.ones((4, 1), "f")), r"\(2, 2\), not \(4, 1\)"),
        (lambda e, t: e.backward(None, np.ones((2, 2), "f")), "a ticket"),
        (lambda e, t: e.backward(t, np.ones((2, 2)), weight_gradient=True), "no weights"),
        (lambda e, t: e.write_table("t", np.ones((2, 3), "f")), "shape"),
        (lambda e, t: e.write_rows("tt", [0], [[1, 1]]), 'no table "tt"'),
        (lambda e, t: e.read_rows("t", None), "ids must be an array"),
        (lambda e, t: e.read_table(0), "must be a str"),
        (lambda e, t: e.set_hyperparameters(learning_rte=1), "learning_rate"),
        (lambda e, t: e.set_hyperparameters(learning_rate="x"), "a number"),
    ],
)
def test_a_bad_argument_says_what_was_expected_and_loses_nothing(call, says):
    emb = make()
    ticket = emb.prepare(IDS, OFFSETS)
    with pytest.raises(tbe.InputError, match=says):
        call(emb, ticket)
    emb.backward(ticket, np.asfortranarray([[1, 0], [2, 0]], np.float16))
    assert emb.read_table("t").tolist() == [[0, 2], [3, 4], [2, 6]]


def test_the_rest_of_the_operator():
    emb = make({"pooling": "none", "precision": "fp16", "placement": "cached"}, type="adagrad")
    ticket = emb.prepare([2], [0, 1])
    out = np.zeros((1, 2), np.float16)
    assert emb.forward(ticket, out=out)[0] is out
    assert out.tolist() == [[5, 6]]
    emb.backward(ticket, [[1, 1]], update=False)
    emb.set_hyperparameters("t", learning_rate=np.float32(2))
    emb.backward(emb.prepare([2], [0, 1]), [[2, 2]])
    emb.backward(emb.prepare([2], [0, 1]), [[np.nan, 2]])
    emb.flush()
    emb.reset_cache()
    emb.write_state("t", [0], [[7, 7]])
    assert emb.read_rows("t", [2]).tolist() == [[3, 4]]
    assert emb.read_table_state("t").tolist() == [[7, 7], [0, 0], [9, 9]]
    assert emb.read_state("t", []).shape == (0, 2)
    assert (emb.steps, emb.skips.updates, emb.cache_counts("t")) == (1, 1, (2, 1, 0))
    assert emb.hyperparameters("t") == {"learning_rate": 2}
    assert emb.lookup([1], [0, 1], dtype=np.float16).dtype == np.float16


def test_settings_come_from_a_job_file_too_and_errors_name_the_key(tmp_path):
    job = tmp_path / "job.toml"
    job.write_text('[train]\nepochs = 2\n[[tables]]\nname = "t"\nrows = 2\ndim = 3\n')
    with pytest.warns(UserWarning, match=r"\[train\] has no effect"):
        assert tbe.Embeddings(job).output_dim == 3
    job.write_text('[[tables]]\nname = "t"\nrows = 2\ndim = 0\n')
    with pytest.raises(tbe.ConfigError, match=r"job.toml:4: tables.t.dim must be at least 1"):
        tbe.Embeddings(str(job))
    with pytest.raises(ValueError, match=r'^tables.t.dims is an unknown key.*"dim"') as caught:
        make({"dims": 3})
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    with pytest.raises(tbe.PlanError, match="does not fit"):
        make({"rows": 2**32, "dim": 2**16})
    with pytest.warns(UserWarning, match="beta1 has no effect"):
        make().set_hyperparameters(beta1=0.5)


def on_threads(communicators, body):
    results = [None] * len(communicators)

    def rank(index):
        try:
            results[index] = body(make({"sharding": "row"}, communicators[index]))
        except Exception as error:
            results[index] = error

    threads = [threading.Thread(target=rank, args=[i]) for i in range(len(results))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return results


# Ranks on threads would wait for each other for ever if a call kept the GIL.
def test_one_ranks_wrong_dtype_fails_all_and_they_go_on():
    def body(emb):
        with pytest.raises(tbe.InputError, match=r"float64.*rank 1") as caught:
            emb.lookup(IDS + emb.rank / 2, OFFSETS)
        return caught.value.on_every_rank, emb.lookup(IDS, OFFSETS).tolist()

    assert on_threads(tbe.in_process_communicators(2), body) == [(True, [[6, 8], [5, 6]])] * 2


def test_leaving_a_with_block_by_an_exception_tells_the_peers():
    def body(emb):
        with emb:
            return 1 / 0 if emb.rank == 1 else emb.lookup(IDS, OFFSETS)

    waiting, failing = on_threads(tbe.in_process_communicators(2), body)
    assert isinstance(failing, ZeroDivisionError)
    assert isinstance(waiting, tbe.CommunicationError)
    assert "rank 1 failed: ZeroDivisionError" in str(waiting)


def test_threads_that_share_tables_take_turns():
    emb = make()

    def steps():
        for _ in range(300):
            emb.backward(emb.prepare([1], [0, 1]), [[1, 1]])

    threads = [threading.Thread(target=steps) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert emb.read_rows("t", [1]).tolist() == [[-897, -896]]
