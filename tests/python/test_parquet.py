"""Parquet as the usual writers leave it gives the very result of the same data as CSV."""

import csv
import datetime
import json
import random
import shutil
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tomllib

from live import exported
from programs import TBE, errors, history, on_ranks, run, summary, train, training

JOB = """
derived = [
  {name = "hour", type = "hour", columns = ["when"]},
  {name = "level", type = "buckets", columns = ["ratio"], boundaries = [0.5, 2]},
  {name = "pairs", type = "cross", columns = ["tags", "seen"]},
]
tables = [
  {name = "user", dim = 4, ids = "key"},
  {name = "tags", dim = 4, ids = "key"},
  {name = "seen", dim = 4, rows = 50, ids = "index"},
  {name = "others", dim = 4, rows = 99, features = ["town", "part", "member"]},
  {name = "made", dim = 4, rows = 99, features = ["hour", "level", "pairs"]},
]
data = {train = "data.csv", holdout = 0.2, dense = ["price", "count", "ratio"]}
train = {batch_size = 500, shuffle = true}
runtime = {backend = "cpu", threads = 1}
"""
SCHEMA = pa.schema(
    {
        "label": pa.bool_(),
        "user": pa.int64(),
        "tags": pa.list_(pa.string()),
        "seen": pa.list_(pa.int32()),
        "town": pa.string(),
        "member": pa.bool_(),
        "when": pa.timestamp("us"),
        "price": pa.decimal128(9, 2),
        "count": pa.int32(),
        "ratio": pa.float32(),
        "part": pa.string(),
    }
)
PARTS = ["a b", "c=d"]


def make_rows(count=5000):
    draw = random.Random(1)

    def perhaps(value):
        return None if draw.random() < 0.1 else value

    for i in range(count):
        user = draw.randrange(200)
        yield {
            "label": draw.random() < (0.8 if user % 2 else 0.2),
            "user": perhaps(2**62 + user),
            "tags": perhaps(draw.sample(["x", "y z", "é", "7"], draw.randrange(3))),
            "seen": perhaps([perhaps(draw.randrange(50)) for _ in range(draw.randrange(4))]),
            "town": perhaps(draw.choice(["Köln", "Sète, Hérault"])),
            "member": perhaps(draw.random() < 0.5),
            "when": perhaps(datetime.datetime(2024, 3, 1) + datetime.timedelta(seconds=97 * i)),
            "price": perhaps(Decimal(draw.randrange(10_000)) / 100),
            "count": perhaps(draw.randrange(-5, 100)),
            "ratio": perhaps(draw.randrange(64) / 16),
            "part": PARTS[2 * i // count],
        }


ROWS = list(make_rows())
TABLE = pa.Table.from_pylist(ROWS, SCHEMA)
CROWDED = pa.Table.from_pylist([ROWS[0] | {"seen": [1] * 300, "tags": ["x"] * 300}], SCHEMA)


def as_text(value):
    if isinstance(value, list):
        return "|".join(str(each) for each in value if each is not None)
    return "" if value is None else str(value).lower() if isinstance(value, bool) else value


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("csv")
    with (folder / "data.csv").open("w", newline="") as file:
        csv.writer(file).writerows([SCHEMA.names, *(map(as_text, row.values()) for row in ROWS)])
    (folder / "job.toml").write_text(JOB)
    train(folder / "job.toml", folder / "run")
    return folder / "job.toml"


def result(out):
    return [line["loss"] for line in history(out)], summary(out)["eval"], exported(out)


def assert_trains_as_the_csv(job, data):
    train(job, data.with_name("run"), f"data.train={data}")
    assert result(data.with_name("run")) == result(job.with_name("run"))


def cast(table, **types):
    return pa.table(
        {
            name: table[name].cast(types.get(name)) if name in types else table[name]
            for name in table.column_names
        }
    )


def with_pandas(path):
    frame = TABLE.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    frame.assign(town=frame["town"].astype("category")).sample(frac=1).sort_index().to_parquet(
        path, index=True
    )


def in_uneven_parts(path):
    path.mkdir()
    pq.write_table(cast(TABLE[:7], count=pa.int8(), ratio=pa.float16()), path / "part-0.parquet")
    pq.write_table(TABLE[:0], path / "part-1.parquet")
    pq.write_table(cast(TABLE[7:3000], user=pa.uint64(), count=pa.int64()), path / "part-2.parquet")
    pq.write_table(TABLE[3000:].select(SCHEMA.names[::-1]), path / "part-10.parquet")
    (path / "_SUCCESS").touch()
    (path / ".part-0.parquet.crc").write_bytes(b"crc")


def in_other_types(path):
    types = {
        "label": pa.int8(),
        "tags": pa.large_list(pa.large_string()),
        "town": pa.dictionary(pa.int32(), pa.string()),
        "when": pa.timestamp("ns", "Asia/Tokyo"),
        "price": pa.decimal256(50, 4),
        "part": pa.binary(),
    }
    unused = pa.array([{"a": [1]}] * len(ROWS))
    seconds = TABLE["count"].cast(pa.int64()).cast(pa.duration("s"))
    table = cast(replaced("count", seconds.cast(pa.duration("ns"))), **types)
    for element in (pa.int64(), pa.duration("s"), pa.duration("ms")):
        table = cast(table, seen=pa.list_(element))
    pq.write_table(table.append_column("unused", unused), path, row_group_size=333)


WRITERS = {
    **{
        codec: lambda path, codec=codec: pq.write_table(TABLE, path, compression=codec)
        for codec in ["none", "snappy", "gzip", "brotli", "lz4", "zstd"]
    },
    "old": lambda path: pq.write_table(
        TABLE, path, version="1.0", use_deprecated_int96_timestamps=True
    ),
    "partitions": lambda path: pq.write_to_dataset(TABLE, path, ["part"], use_threads=False),
    "pandas": with_pandas,
    "polars": lambda path: pl.from_arrow(TABLE).cast({"town": pl.Categorical}).write_parquet(path),
    "polars-partitions": lambda path: pl.from_arrow(TABLE).write_parquet(path, partition_by="part"),
    "uneven-parts": in_uneven_parts,
    "other-types": in_other_types,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_files_train_to_the_bits_of_their_csv(job, tmp_path, writer):
    WRITERS[writer](tmp_path / "data")
    assert_trains_as_the_csv(job, tmp_path / "data")


def test_sparks_folder_trains_to_the_bits_of_its_csv(job, tmp_path, monkeypatch):
    sql = pytest.importorskip("pyspark.sql", reason="make test-long installs Spark")
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    settings = {"spark.ui.enabled": False, "spark.sql.session.timeZone": "UTC"}
    with sql.SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as spark:
        frame = spark.createDataFrame(TABLE).coalesce(1)
        frame.write.option("maxRecordsPerFile", 900).parquet(
            str(tmp_path / "data"), partitionBy="part"
        )
    assert_trains_as_the_csv(job, tmp_path / "data")


def test_several_ranks_and_converted_shards_give_the_csvs_loss(job, tmp_path):
    pq.write_table(TABLE, tmp_path / "data", row_group_size=1100)
    data = f"data.train={tmp_path}/data"
    train(job, tmp_path / "ranks", data, ranks=3)
    assert result(tmp_path / "ranks")[0] == pytest.approx(result(job.with_name("run"))[0], abs=1e-5)
    run(TBE, "convert", "--config", job, "--set", data, "--out", tmp_path / "shards")
    assert_trains_as_the_csv(job, tmp_path / "shards")


def test_init_writes_the_job_that_it_writes_for_the_csv(job, tmp_path):
    pq.write_to_dataset(TABLE, tmp_path / "data", ["part"], use_threads=False)
    ours, theirs = (
        tomllib.loads(run(TBE, "init", data).stdout)
        for data in (tmp_path / "data", job.with_name("data.csv"))
    )
    theirs["data"]["train"] = ours["data"]["train"]
    assert ours == theirs
    assert {"user", "tags", "seen", "when hour", "part"} <= {
        each["name"] for each in ours["tables"]
    }


@pytest.mark.parametrize("ranks", [1, 3])
def test_predict_writes_parquet_with_the_kept_columns_in_their_types(job, tmp_path, ranks):
    pq.write_table(TABLE, tmp_path / "data", row_group_size=2100)
    kept, scores = ["user", "tags", "town", "when", "member"], tmp_path / "scores.parquet"
    predict = [TBE, "predict", job.with_name("run")]
    for _ in range(2):
        run(
            *on_ranks(ranks), *predict, tmp_path / "data", "--keep", ",".join(kept), "--out", scores
        )
    written = pq.read_table(scores)
    assert written.column_names == [*kept, "score"]
    for name in ["user", "when", "member"]:
        assert written[name].equals(TABLE[name]), name
    assert list(map(json.loads, written["tags"].to_pylist())) == [row["tags"] or [] for row in ROWS]
    as_csv = run(*predict, job.with_name("data.csv"), "--out", "-").stdout.split()
    assert written["score"].to_pylist() == pytest.approx(list(map(float, as_csv[1:])), abs=1e-6)
    refused = run(
        *predict, "--out", shutil.copy(tmp_path / "data", tmp_path / "mine.parquet"), status=2
    )
    assert "--force" in refused.stderr


def test_a_float32_on_a_boundary_is_in_the_bucket_of_its_digits(job, tmp_path):
    train(job, tmp_path / "run", "derived.level.boundaries=[0.7]")
    pq.write_table(replaced("ratio", pa.array([0.7] * 5000, pa.float32())), tmp_path / "narrow")
    pq.write_table(replaced("ratio", [0.7] * 5000), tmp_path / "wide")
    narrow, wide = (
        list(
            map(
                float,
                run(TBE, "predict", tmp_path / "run", tmp_path / name, "--out", "-").stdout.split()[
                    1:
                ],
            )
        )
        for name in ("narrow", "wide")
    )
    assert narrow == pytest.approx(wide, abs=1e-6)


def test_corrected_labels_get_the_best_model_evaluated_again(job, tmp_path):
    settings = ["data.holdout=0", f"data.eval={tmp_path}/eval", "train.patience=1"]
    aucs = []
    for flip in (False, True):
        pq.write_table(
            replaced("label", [row["label"] != flip for row in ROWS]),
            tmp_path / "eval",
            compression="none",
        )
        train(job, tmp_path / "run", *settings)
        aucs.append(summary(tmp_path / "run")["eval"]["auc"])
    assert aucs[1] == pytest.approx(1 - aucs[0]) != pytest.approx(aucs[0])


def replaced(name, values):
    return TABLE.drop_columns(name).append_column(name, pa.array(values))


@pytest.mark.parametrize(
    ("table", "says"),
    [
        (replaced("user", [{"id": 1}] * 5000), 'column "user" has the type struct<id: int64>'),
        (replaced("tags", [[["x"]]] * 5000), 'column "tags" has the type list<'),
        (replaced("price", [[1.0]] * 5000), 'column "price" has the type list<'),
        (replaced("user", [2.0**62] * 5000), 'column "user": "4.611686018427388e+18"'),
        (replaced("ratio", ["1.0"] * 2999 + ["one"] + ["2"] * 2000), 'row 3000: column "ratio"'),
        (replaced("when", [45351.5] * 5000), "45351.5 may be a spreadsheet's number of a day"),
        (replaced("when", [0] * 6 + [45351] + [0] * 4993), 'row 7: column "when": 45351 may be'),
        (replaced("label", [0, 1] * 1000 + [None] + [1] * 2999), 'row 2001: column "label"'),
        (pa.concat_tables([TABLE[:9], CROWDED, TABLE[9:]]), 'row 10: the cross "pairs" has more'),
        (TABLE.drop_columns("town"), 'no column "town"'),
    ],
)
def test_what_cannot_be_used_is_named_by_file_and_column(job, tmp_path, table, says):
    pq.write_table(table, tmp_path / "odd.parquet")
    done = train(job, tmp_path / "run", f"data.train={tmp_path}/odd.parquet", ranks=2, status=2)
    [message] = errors(done.stderr)
    assert "odd.parquet" in message
    assert says in message


def test_bad_rows_can_be_skipped(job, tmp_path):
    bad = pa.Table.from_pylist([ROWS[0] | {"seen": [50]}], SCHEMA)
    pq.write_table(
        pa.concat_tables([bad, TABLE[:2500], bad, CROWDED, TABLE[2500:]]),
        tmp_path / "data",
        row_group_size=2100,
    )
    done = train(job, tmp_path / "run", f"data.train={tmp_path}/data", "data.bad_rows=skip")
    assert "3 bad rows" in done.stderr
    assert result(tmp_path / "run") == result(job.with_name("run"))


def test_damage_is_named_and_does_no_harm_in_a_column_that_is_not_read(job, tmp_path):
    file = tmp_path / "data"
    pq.write_table(TABLE.append_column("unused", TABLE["count"]), file, write_page_checksum=True)
    whole, group = file.read_bytes(), pq.read_metadata(file).row_group(0)

    def damage(column):
        at = group.column(column).data_page_offset + 200
        file.write_bytes(
            whole[:at] + bytes(byte ^ 1 for byte in whole[at : at + 9]) + whole[at + 9 :]
        )

    damage(SCHEMA.names.index("count"))
    failure = train(job, tmp_path / "failed", f"data.train={file}", status=2).stderr
    assert f'{file}: column "count" is damaged' in failure
    file.write_bytes(whole[:-100])
    assert (
        f"{file}: the Parquet file is damaged or unfinished"
        in run(TBE, "init", file, status=2).stderr
    )
    damage(len(SCHEMA))
    assert_trains_as_the_csv(job, file)


def test_programs_without_the_module_say_so(tmp_path):
    pq.write_table(TABLE, tmp_path / "data")
    done = run(shutil.copy(TBE, tmp_path), "init", tmp_path / "data", status=2)
    assert "is a Parquet file" in done.stderr
    assert "arrow" not in run("ldd", TBE, TBE.parents[1] / "lib/libtbe.so").stdout


def test_a_file_that_was_overwritten_since_an_earlier_run_is_learned_by_a_job_that_follows(
    tmp_path,
):
    (log := tmp_path / "log").mkdir()
    (job := tmp_path / "job.toml").write_text(
        'data.train = "log"\ntables = [{name = "a", rows = 9, dim = 2}]'
    )
    for name, rows in [("kept", 20), ("latest", 10)]:
        pq.write_table(pa.table({"label": [0, 1] * rows, "a": range(2 * rows)}), log / name)
    train(job, tmp_path / "first")
    pq.write_table(pa.table({"label": [1, 0] * 15, "a": range(30)}), log / "latest")
    settings = ["data.follow=true", "data.settle_seconds=0", "train.max_steps=1"]
    run(*training(job, tmp_path / "next", *settings), "--init-from", tmp_path / "first")
    assert summary(tmp_path / "next")["samples"] == 30
