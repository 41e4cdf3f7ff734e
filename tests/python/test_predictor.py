"""Predictor and its ONNX export, beside tbe predict and the real ONNX Runtime."""

import json
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import polars
import pyarrow as pa
import pytest

import tbe_runtime as tbe
from live import checkpoints
from programs import ROOT, TBE, run, train

JOB = """
scaling = [{name = "price", log = false, center = 3, scale = 2, limit = 1.5, missing_flag = true}]
derived = [
  {name = "hour", type = "hour", columns = ["time"]},
  {name = "band", type = "buckets", columns = ["price"], boundaries = [0.7, 3]},
  {name = "pair", type = "cross", columns = ["hour", "tags"]},
]
tables = [
  {name = "user", ids = "key", dim = 8, rows = 2500, sharding = "row"},
  {name = "item", rows = 30000, dim = 8, features = ["item", "last item"], sharding = "column"},
  {name = "tags", ids = "key", dim = 8, pooling = "mean", precision = "int8"},
  {name = "slot", ids = "index", rows = 5, dim = 3, pooling = "mean", padding_id = 0},
  {name = "small", ids = "key", dim = 3, features = ["hour", "band"], precision = "bf16"},
  {name = "pair", rows = 20000, dim = 5, precision = "fp16", sharding = "replicated"},
]
data = {train = "data.csv", dense = ["clicks", "price"], weight = "weight"}
optimizer.type = "rowwise_adagrad"
optimizer.learning_rate = 0.1
optimizer.weight_decay = 0.1
optimizer.weight_decay_mode = "decouple_global"
model = {top = [70, 9], bottom = [20]}
train = {batch_size = 50}
runtime = {bad_ids = "skip", backend = "cpu"}
"""


def make_frame(rows, seed):
    draw = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "user": pd.array(2**60 + draw.integers(0, 6000, rows), "Int64"),
            "item": [f"é{each}" for each in draw.integers(0, 300, rows)],
            "last item": draw.integers(-5, 300, rows),
            "tags": ["|".join(draw.choice([*"abcdefg"], draw.integers(4))) for _ in range(rows)],
            "slot": ["|".join(map(str, draw.integers(-1, 7, 3))) for _ in range(rows)],
            "time": pd.to_datetime(draw.integers(1.7e9, 1.8e9, rows), unit="s"),
            "clicks": draw.integers(-3, 9000, rows),
            "price": draw.choice([0.7, 1.25, 2.5, 3, 9, np.nan], rows),
        }
    )
    frame.loc[::7, "user"] = pd.NA
    return frame


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It has a job, its data, samples to score, and a run with every checkpoint that it saved."""
    folder = tmp_path_factory.mktemp("serving")
    frame = make_frame(8000, 0)
    label = (frame["last item"] % 3 == 0) ^ (frame["price"] > 2)
    frame.assign(label=label.astype(int), weight=1).to_csv(folder / "data.csv", index=False)
    pd.concat([frame[-150:], make_frame(150, 1)]).to_csv(folder / "new.csv", index=False)
    (folder / "job.toml").write_text(JOB)
    train(
        folder / "job.toml",
        folder / "run",
        "checkpoint.every_steps=3",
        "checkpoint.keep=99",
        ranks=2,
    )
    return folder


@pytest.fixture
def frame():
    return pd.concat([make_frame(8000, 0)[-150:], make_frame(150, 1)])


def predicted(model, data):
    return np.array(run(TBE, "predict", model, data, "--out", "-").stdout.split()[1:], float)


def session_of(path):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


@pytest.mark.parametrize(
    "settings",
    [
        [],
        ["model.type=dcnv2", "model.cross_rank=7", "runtime.bad_ids=row0"],
        ["data.dense=[]", "model.top=[]", "optimizer.weight_decay_mode=decouple"],
    ],
)
def test_predictor_predict_and_onnx_runtime_agree(folder, frame, tmp_path, settings):
    train(folder / "job.toml", tmp_path / "run", *settings)
    expected = predicted(tmp_path / "run", folder / "new.csv")
    assert expected.std() > 0.01
    predictor = tbe.Predictor(tmp_path / "run")
    np.testing.assert_allclose(predictor.score(frame), expected, atol=1e-5, rtol=0)
    for name, external_data in [("inside.onnx", None), ("outside.onnx", True)]:
        predictor.to_onnx(path := tmp_path / name, external_data=external_data)
        onnx.checker.check_model(path, full_check=True)
        assert path.with_suffix(".onnx.data").exists() == bool(external_data)
        assert str(folder).encode() not in path.read_bytes()
        session = session_of(path)
        for encode in (
            tbe.OnnxInputs(session),
            pickle.loads(pickle.dumps(tbe.OnnxInputs(path))),
            predictor.onnx_inputs,
        ):
            np.testing.assert_allclose(
                session.run(None, encode(frame))[0], expected, atol=1e-5, rtol=0
            )


def test_every_form_of_the_same_columns_gives_the_same_scores(folder, frame):
    predictor = tbe.Predictor(folder / "run")
    expected = predictor.score(frame)
    table = pa.Table.from_pandas(frame)
    lists = frame.assign(tags=[np.array(each.split("|")) for each in frame["tags"]])
    forms = [
        table,
        table.to_pydict(),
        table.combine_chunks().to_batches()[0],
        polars.from_arrow(table),
        pd.read_csv(folder / "new.csv", dtype=str),
        lists,
        pa.Table.from_pandas(lists),
        frame.convert_dtypes(),
        frame.convert_dtypes(dtype_backend="pyarrow"),
        frame.astype("category"),
        frame.astype(object),
        frame.astype({"price": np.float32, "clicks": np.int16, "last item": float}),
        frame.assign(time=frame["time"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        frame.rename(columns=str.upper),
        {name: tuple(column) for name, column in frame.items()},
    ]
    for number, form in enumerate(forms):
        np.testing.assert_array_equal(predictor.score(form), expected, str(number))
    rows = frame.to_dict("records")
    assert [predictor.score(row)[0] for row in rows[:20]] == expected[:20].tolist()
    many = predictor.score(rows[3] | {"item": [rows[3]["item"], "other"]})
    assert many[0] == expected[3] != many[1]
    assert predictor.score(frame[:0]).shape == (0,)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(predictor)).score(frame), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"price": ["1", "cheap"]}, 'column "price", at index 1: "cheap" is not a finite number'),
        ({"price": [[1], [2]]}, 'column "price" holds lists'),
        ({"user": [2.0**60, 1]}, "lost digits"),
        ({"user": [1, 2, 3]}, 'has 2 rows, and column "user" has 3'),
        ({"user": [{}, {}]}, "column 'user': a dict is neither"),
        ({"user": [[[1]], []]}, "column 'user': a list is neither"),
    ],
)
def test_a_bad_request_is_refused_and_the_next_is_served(folder, frame, change, message):
    predictor = tbe.Predictor(folder / "run")
    columns, expected = dict(frame[:2].items()), predictor.score(frame[:2])
    with pytest.raises(tbe.InputError, match=message):
        predictor.score(columns | change)
    with pytest.raises(tbe.InputError, match='no column "item", which the model reads'):
        predictor.score(frame.drop(columns="item"))
    np.testing.assert_array_equal(predictor.score(columns), expected)


def publish(checkpoint, to):
    shutil.copytree(checkpoint, to / ".new").rename(to / checkpoint.name)


def test_a_request_sees_one_save_or_another_while_the_predictor_refreshes(folder, frame, tmp_path):
    saves = checkpoints(folder / "run")
    layers = [len(json.loads((each / "manifest.json").read_text())["layers"]) for each in saves]
    assert max(layers) >= 3
    assert layers.count(0) >= 3
    columns = pa.Table.from_pandas(frame).to_pydict()
    expected = [tbe.Predictor(each).score(columns) for each in saves]
    np.testing.assert_allclose(
        expected[layers.index(3)], predicted(saves[layers.index(3)], folder / "new.csv"), atol=1e-5
    )
    publish(saves[0], tmp_path)
    predictor, done = tbe.Predictor(tmp_path), threading.Event()

    def ask():
        seen = set()
        while not done.is_set():
            seen.add(predictor.score(columns).tobytes())
        return seen

    with ThreadPoolExecutor(3) as pool:
        askers = [pool.submit(ask) for _ in range(3)]
        try:
            for number, save in list(enumerate(saves))[1:]:
                publish(save, tmp_path)
                if number % 3 == 1:
                    continue
                assert predictor.refresh()
                assert not predictor.refresh()
                np.testing.assert_array_equal(predictor.score(columns), expected[number])
        finally:
            done.set()
    seen = set().union(*(each.result() for each in askers))
    assert len(seen) > 1
    assert seen <= {each.tobytes() for each in expected}


def test_a_damaged_save_leaves_the_model_as_it_was(folder, frame, tmp_path):
    first, second, third = checkpoints(folder / "run")[-3:]
    publish(first, tmp_path)
    predictor = tbe.Predictor(tmp_path)
    expected = predictor.score(frame)
    publish(third, tmp_path)
    (tmp_path / third.name / "rank-00001.safetensors").unlink()
    with pytest.raises(tbe.InputError, match="is missing"):
        predictor.refresh()
    np.testing.assert_array_equal(predictor.score(frame), expected)
    publish(second, tmp_path)
    with pytest.warns(UserWarning, match="is missing"):
        assert predictor.refresh()
    assert predictor.step == int(second.name.split("-")[-1])


def test_an_export_replaces_only_an_earlier_one(folder, tmp_path):
    predictor = tbe.Predictor(folder / "run")
    (path := tmp_path / "model.onnx").write_text("mine")
    with pytest.raises(tbe.InputError, match="not an earlier export"):
        predictor.to_onnx(path)
    predictor.to_onnx(path, force=True)
    predictor.to_onnx(path)
    assert [each.name for each in tmp_path.iterdir()] == ["model.onnx"]


def test_it_scores_with_a_run_of_the_first_format():
    old = ROOT / "tests/fixtures/run-v1-numbered"
    frame = pd.read_csv(old / "data/day_0.csv", dtype=str)
    expected = predicted(old / "run", old / "data/day_0.csv")
    np.testing.assert_allclose(tbe.Predictor(old / "run").score(frame), expected, atol=1e-5)
    with pytest.raises(tbe.ConfigError, match="no dense model"):
        tbe.Predictor(ROOT / "tests/fixtures/checkpoint-v4")
