"""Shards that NumPy writes and reads, and the id hash."""

import re

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from xxhash import xxh3_64_intdigest

import tbe_runtime as tbe
from live import exported
from programs import ROOT, TBE, errors, run, train

JOB = """
data = {train = "data", dense = "price"}
tables = [{name = "user", rows = 999, dim = 2}, {name = "tags", rows = 9, dim = 2, ids = "index"}]
"""
TEXT = "label,price,user,tags\n1,9.5,17,3|4\n0,,42,\n1,2,17,8\n"


@pytest.fixture
def job(tmp_path):
    (tmp_path / "job.toml").write_text(JOB)
    (tmp_path / "data").write_text(TEXT)
    return tmp_path / "job.toml"


@pytest.fixture
def documented(tmp_path, monkeypatch):
    """The tensors of the docs' example, which are those of TEXT."""
    monkeypatch.chdir(tmp_path)
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/data.md").read_text(), re.DOTALL)
    exec(example, {})
    return load_file(tmp_path / "part-0.safetensors")


def test_a_shard_from_numpy_trains_as_its_text_does(job, documented, tmp_path):
    train(job, tmp_path / "text")
    for i, dtype in enumerate([None, np.int8, np.uint16, np.int32, np.uint64]):
        narrow = {
            name: documented[name].astype(dtype or np.int64) for name in ("ids.user", "ids.tags")
        }
        save_file(documented | narrow, tmp_path / "data")
        train(job, tmp_path / str(i))
        assert exported(tmp_path / str(i)) == exported(tmp_path / "text")


def test_numpy_reads_what_convert_writes(job, documented, tmp_path):
    run(TBE, "convert", "--config", job, "--out", tmp_path / "shards")
    tensors = load_file(tmp_path / "shards/part-000000.safetensors")
    assert tensors.pop("hashes.user").tolist() == [
        xxh3_64_intdigest(u) for u in (b"17", b"42", b"17")
    ]
    del documented["ids.user"]
    np.testing.assert_equal(tensors, documented)


def test_minus_one_is_a_label_and_an_infinity_is_missing(job, documented, tmp_path):
    other = {"label": np.array([1, -1, 1]), "dense.price": np.array([9.5, -np.inf, 2])}
    for name, tensors in [("clean", documented), ("other", documented | other)]:
        save_file(tensors, tmp_path / "data")
        train(job, tmp_path / name)
    assert exported(tmp_path / "other") == exported(tmp_path / "clean")


@pytest.mark.parametrize(
    ("name", "values", "says"),
    [
        ("label", [1, 2, 1], 'sample 1 of "label": 2 is not a label'),
        ("label", [1, -1, 0], "both of the labels 0 and -1"),
        ("label", [[1], [0], [1]], "one dimension"),
        ("dense.price", None, 'no tensor "dense.price", which data.dense needs'),
        ("ids.user", [1, 2], "has 2 values, and needs 3"),
        ("ids.user", [1.0, 2, 3], "must hold integers"),
        ("ids.tags", [3, 4, 9], "id 9 is out of range"),
        ("offsets.tags", [0, 2, 2, 2], "must rise from 0 to 3"),
        ("offsets.tags", [0, 2, 1, 3], "cannot go from 2 to 1"),
    ],
)
def test_a_malformed_shard_is_named(job, documented, tmp_path, name, values, says):
    del documented[name]
    save_file(documented | ({} if values is None else {name: np.array(values)}), tmp_path / "data")
    assert says in errors(train(job, tmp_path / "run", status=2).stderr)[0]


def test_a_shard_that_is_short_or_of_a_later_format_is_refused(job, documented, tmp_path):
    save_file(documented, tmp_path / "data", {"tbe_samples": "2"})
    assert 'format version "2"' in train(job, tmp_path / "run", status=2).stderr
    (tmp_path / "data").write_bytes((tmp_path / "part-0.safetensors").read_bytes()[:-1])
    assert "cut short" in train(job, tmp_path / "run", status=2).stderr


def test_the_hash_names_the_rows_that_training_changes(job, tmp_path):
    train(job, tmp_path / "run", "tables.user.init_range=0")
    exported(tmp_path / "run")
    table = load_file(tmp_path / "run.safetensors")["embedding_bags.user.weight"]
    assert set(np.flatnonzero(table.any(axis=1))) == set(tbe.hash_ids([17, "42"], 999))


def test_the_hash_is_xxh3_of_the_plain_text():
    ids = [
        12,
        12.0,
        np.int32(12),
        " 12,0 ",
        "-3.00",
        "012",
        "1,000",
        "v1.0",
        "Köln",
        np.float32(1e6),
    ]
    plain = ["12"] * 4 + ["-3", "012", "1,000", "v1.0", "Köln", "1000000"]
    expected = [xxh3_64_intdigest(each.encode()) % 10**9 for each in plain]
    assert tbe.hash_ids(ids, 10**9).tolist() == expected
    forms = ["3e+05", "cafe\u0301", "1.000"]
    for settings, texts in [
        ({}, ["300000", "café", "1"]),
        ({"decimal": "comma"}, ["300000", "café", "1000"]),
        ({"id_text": "literal"}, ["3e+05", "cafe\u0301", "1"]),
    ]:
        expected = [xxh3_64_intdigest(each.encode()) % 10**9 for each in texts]
        assert tbe.hash_ids(forms, 10**9, **settings).tolist() == expected
    for bad in (["7.31032E+18"], ["a|b"], [""], [None], [np.nan], [1e17], "abc"):
        with pytest.raises(tbe.InputError):
            tbe.hash_ids(bad, 9)
