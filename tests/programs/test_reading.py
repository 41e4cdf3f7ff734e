"""Ids, labels and files that are easily read as something else."""

import csv
import os
import random
import re
import shlex
import struct
import subprocess
from pathlib import Path

import pytest
import tomllib

from programs import TBE, WORKER, errors, run, summary, train

JOB = """
data = {train = "data"}
tables = [{name = "id", rows = 99991, dim = 4, init_range = 1}]
"""


@pytest.fixture
def job(tmp_path):
    (tmp_path / "job.toml").write_text(JOB)
    return tmp_path / "job.toml"


def write(path, rows, separator=",", encoding="utf-8"):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its rows differ, so two cells get one score only if they read the same rows."""
    folder = tmp_path_factory.mktemp("model")
    (folder / "job.toml").write_text(JOB)
    write(folder / "data", [["label", "id"], [0, "a"], [1, "b"]])
    train(folder / "job.toml", folder / "run")
    return folder / "run"


def predict(model, file, *flags, status=0):
    done = run(WORKER, "predict", model, file, *flags, "--out", "/dev/stdout", status=status)
    return list(csv.DictReader(done.stdout.splitlines(keepends=True))), done.stderr


def same(model, tmp_path, pairs, *flags, separator=","):
    cells = [cell for pair in pairs for cell in pair]
    file = write(tmp_path / "new", [["x", "id"], *([0, cell] for cell in cells)], separator)
    scores = [row["score"] for row in predict(model, file, *flags)[0]]
    return [pair for pair, a, b in zip(pairs, scores[::2], scores[1::2], strict=True) if a == b]


def test_one_id_reads_one_row_however_it_is_written(model, tmp_path):
    pairs = [
        ("3.0000017E7", "30000017"),
        ("3e+05", "300000"),
        ("-1.2E+03", "-1200"),
        ("1.23456789E11", "123456789000"),
        ("9.007199254740992e+15", "9007199254740992"),
        ("0.000e+00", "0"),
        ("1.000", "1"),
        ("cafe\u0301", "caf\u00e9"),
        ("\u1112\u1161\u11ab", "\ud55c"),
        ("\u30ab\u3099", "\u30ac"),
        ("[101, 117]", "101|117"),
        ("[101 117]", "101|117"),
        ("[ 101\n  117]", "101|117"),
        ("[np.int64(101), np.int64(117)]", "101|117"),
        ("[1.01e+02 1.17e+02]", "101|117"),
        ("['a', 'b']", "a|b"),
        (r"""["it's", 'a\'b', "caf\u00e9"]""", "it's|a'b|café"),
        ("[New York]", "New York"),
        ("[]", ""),
        ('c("a", "b")', "a|b"),
        ("character(0)", ""),
        ("WrappedArray(1, 2)", "1|2"),
        ("array([1, 2], dtype=int32)", "1|2"),
        ("tensor([1., 2.])", "1|2"),
        ("[u'a', b'b']", "a|b"),
    ]
    assert same(model, tmp_path, pairs) == pairs


def test_other_ids_read_other_rows(model, tmp_path):
    pairs = [
        ("12e45678", "12"),
        ("1234e005", "123400000"),
        ("1e5", "100000"),
        ("1.5e+00", "1"),
        ("007", "7"),
        ("1.234", "1234"),
        ("10.100.100.100", "10100100100"),
        ("(not set)", "not set"),
        ("[a]|[b]", "a|b"),
        ("Up (2009)", "2009"),
        ("array(x)", ""),
        ("g1,g7", "g1|g7"),
    ]
    assert same(model, tmp_path, pairs) == []


def test_no_break_spaces_between_an_ids_thousands_are_left_out(model, tmp_path):
    pairs = [("1\u00a0004", "1004"), ("-12\u202f345\u202f678", "-12345678")]
    others = [("1 004", "1004"), ("1\u00a004", "104"), ("1\u00a0004é", "1004é")]
    assert same(model, tmp_path, pairs + others) == pairs


def test_thousands_in_an_id_need_the_decimal_mark(model, tmp_path):
    pairs = [("1.000", "1"), ("1.000", "1000"), ("1.234.567", "1234567"), ("1,000", "1")]
    assert same(model, tmp_path, pairs, "--set=data.decimal=comma", separator=";") == pairs[1:]
    pairs = [("1,000", "1"), ("1,000", "1000"), ("1.000", "1")]
    assert same(model, tmp_path, pairs, "--set=data.decimal=point") == pairs[1:]
    for cell, separator in [("1.000", ";"), ("101,117", ",")]:
        file = write(tmp_path / "new", [["x", "id"], [0, cell]], separator)
        assert "set data.decimal" in predict(model, file, status=2)[1]
    pairs = [("101,117", "[101, 117]")]
    assert same(model, tmp_path, pairs, "--set=tables.id.separator=,") == pairs


@pytest.mark.parametrize(
    ("cell", "says"),
    [
        ("7.31032E+18", "has lost digits"),
        ("7.310002209410999e+18", "has lost digits"),
        ("7310002209410999296.0", "has lost digits"),
        ("1.23457E+11", "has lost digits"),
        ("[1 2 3 ... 998 999]", "NumPy left out"),
        ("[[1, 2], [3]]", "list of lists"),
        ('[{"id": 1}]', "list of lists or of records"),
    ],
)
def test_an_id_that_cannot_be_known_is_a_bad_row(job, tmp_path, out, model, cell, says):
    rows = [["label", "id"], *([i % 2, cell if i % 3 == 1 else f"{i % 7}"] for i in range(60))]
    file = write(tmp_path / "data", rows)
    for stderr in (
        train(job, out, status=2).stderr,
        run(TBE, "init", file, status=2).stderr,
        predict(model, file, status=2)[1],
    ):
        assert re.search(rf'data:3: column 2 \("id"\): .*{says}', stderr)
    train(job, out, "data.bad_rows=skip")
    assert summary(out)["bad_rows"] == 20


@pytest.mark.parametrize("form", ["{:g}", "{:.2E}", "[{0:.8e} {0:.8e}]"])
def test_a_column_of_rounded_ids_is_refused(job, tmp_path, out, model, form):
    ids = random.Random(1).sample(range(10**9, 10**10), 50)
    rows = [["label", "id"], *([i % 2, form.format(ids[i % 50])] for i in range(500))]
    file = write(tmp_path / "data", rows)
    refusal = run(TBE, "init", file, status=2).stderr
    for stderr in (train(job, out, status=2).stderr, predict(model, file, status=2)[1], refusal):
        assert re.search(r'data:2: column 2 \("id"\): .*has lost digits', stderr)
    assert "--id-text" in refusal
    job.write_text(run(TBE, "init", file, "--id-text", "literal").stdout)
    train(job, out)


def test_rounded_ids_are_found_behind_a_quoted_cell(job, tmp_path, out):
    rows = (["Up, up", i % 2, f"{1234567 + 1009 * i:g}"] for i in range(60))
    write(tmp_path / "data", [["title", "label", "id"], *rows])
    assert "has lost digits" in train(job, out, status=2).stderr


def test_round_ids_in_exponent_form_are_exact_beside_others(model, tmp_path):
    pairs = [(f"{n / 10}e+07", str(n * 10**6)) for n in range(11, 99)]
    assert same(model, tmp_path, pairs) == pairs


@pytest.mark.parametrize("title", ["Up", "Up, up, and away"])
@pytest.mark.parametrize("labels", [[0, 1, -1], [-1, 1, 0]])
def test_minus_one_beside_zero_is_no_label(job, tmp_path, out, model, labels, title):
    rows = [["title", "label", "id"], *([title, y, "a"] for y in labels * 20)]
    file = write(tmp_path / "data", rows)
    for stderr in (
        train(job, out, status=2).stderr,
        run(TBE, "init", file, status=2).stderr,
        predict(model, file, status=2)[1],
    ):
        assert re.search(f"data:{2 + labels.index(-1)}:.* labels 0 and -1", stderr)
    train(job, out, "data.bad_rows=skip")
    assert summary(out)["samples"] == 40


def test_labels_are_alike_if_those_before_the_last_step_are(job, tmp_path, out):
    write(tmp_path / "data", [["label", "id"], *([i // 30, "a"] for i in range(60))])
    refusal = train(job, out, "train.batch_size=10", "train.max_steps=3", status=2).stderr
    assert re.search("all 30 training samples .* raise train.max_steps", refusal)
    train(job, out, "train.batch_size=10", "train.max_steps=4")


def test_numbered_files_come_in_the_order_of_their_numbers(job, tmp_path, out):
    (tmp_path / "data").mkdir()
    for day in range(24):
        write(tmp_path / f"data/day_{day}", [["label", "id"], [0, day], [1, day]])
    for paths in ("data", "data/day_*"):
        train(job, out / paths[-1], "data.holdout=0.04", f"data.train={tmp_path / paths}")
        scores = run(WORKER, "predict", out / paths[-1], "--keep=id", "--out", "/dev/stdout").stdout
        assert [line.split(",")[0] for line in scores.splitlines()] == ["id", "23", "23"]


def init(file, *flags):
    return tomllib.loads(run(TBE, "init", file, *flags).stdout)


@pytest.mark.parametrize(
    ("form", "separator"),
    [
        (lambda ids: ",".join(f"g{i}" for i in ids), ","),
        (lambda ids: ", ".join(f"g{i}" for i in sorted(ids)), ","),
        (lambda ids: ",".join(map(str, ids)), ","),
        (lambda ids: ",".join(str(100 + i) for i in ids), ","),
        (lambda ids: ";".join(map(str, ids)), ";"),
        (lambda ids: " ".join(map(str, ids)), " "),
        (str, None),
    ],
)
def test_init_finds_the_bags_in_a_column(tmp_path, form, separator):
    draw = random.Random(1)
    rows = [["label", "tags", "place", "price"]]
    for i in range(600):
        place = draw.choice(["Paris, France", "Lyon, France", "Bonn, Germany", "New York"])
        price = draw.choice(["${:.2f}", "{:.2f}", "inf"]).format(draw.uniform(1, 9999))
        rows.append([i % 2, form(draw.sample(range(300), draw.randrange(2, 7))), place, price])
    settings = init(write(tmp_path / "data", rows))
    tags, place, _ = settings["tables"]
    assert (tags.get("separator"), tags["bag_size"]) == (separator, pytest.approx(4, abs=0.2))
    assert "separator" not in place
    assert settings["data"]["dense"] == ["price"]


def test_init_takes_no_ids_with_points_between_their_thousands_for_numbers(tmp_path):
    rows = [["label", "user", "weight"]]
    rows += [[i % 2, f"1.{i % 30:03}", f"1.{i % 31:03}"] for i in range(300)]
    file = write(tmp_path / "data", rows, ";")
    settings = init(file, "--decimal", "comma")
    assert settings["tables"][0]["name"] == "user"
    settings = init(file)
    assert (settings["tables"][0]["name"], settings["data"]["dense"]) == ("user", ["weight"])


def test_text_in_another_encoding_is_kept_right_once_that_is_named(model, tmp_path):
    rows = [["id", "city", "label"], ["a", "Bonn", 0], *[["a", "北京", 1], ["b", "上海", 0]] * 9]
    file = write(tmp_path / "new", rows, encoding="gbk")
    for stderr in (predict(model, file, status=2)[1], run(TBE, "init", file, status=2).stderr):
        assert re.search("new:3: .*data.encoding", stderr)
    scored = predict(model, file, "--keep=city", "--set=data.encoding=gbk")[0]
    assert [row["city"] for row in scored] == [row[1] for row in rows[1:]]
    assert init(file, "--encoding=gbk")["data"]["encoding"] == "gbk"


def test_a_guarded_key_is_told_of_and_can_be_had_unchanged(model, tmp_path):
    file = write(tmp_path / "new", [["id"], ["-3fa9"], ["-3"]])
    rows, stderr = predict(model, file, "--keep=id")
    assert [row["id"] for row in rows] == ["'-3fa9", "-3"]
    rows, stderr = predict(model, file, "--keep=id", re.search(r"pass (--\S+)", stderr)[1])
    assert ([row["id"] for row in rows], "warning" in stderr) == (["-3fa9", "-3"], False)


@pytest.mark.parametrize(
    ("labels", "settings"),
    [
        ([1] * 50, []),
        ([0] * 42 + [1] * 8, ["data.holdout=0.2"]),
        ([1, 2] * 25, ["data.bad_rows=skip"]),
    ],
)
def test_a_job_whose_labels_are_all_alike_fails(job, tmp_path, out, labels, settings):
    file = write(tmp_path / "data", [["label", "id"], *([y, i % 5] for i, y in enumerate(labels))])
    assert "nothing to learn" in errors(train(job, out, *settings, ranks=2, status=2).stderr)[0]
    if len(set(labels) & {0, 1}) == 1:
        assert run(TBE, "init", file, status=2).stdout == ""


def test_the_auc_of_close_scores_is_exact(job, tmp_path, out):
    draw = random.Random(1)
    rows = [[int(draw.random() < 0.02), draw.randrange(50)] for _ in range(50_000)]
    write(tmp_path / "data", [["label", "id"], *rows])
    train(job, out, "data.holdout=0.2", "tables.id.init_range=0.0003", ranks=2)
    scores = run(WORKER, "predict", out, "--keep=label", "--out", "/dev/stdout").stdout
    pairs = [line.split(",") for line in scores.splitlines()[1:]]
    no, yes = ([float(score) for label, score in pairs if label == y] for y in "01")
    exact = sum((a > b) + (a == b) / 2 for a in yes for b in no) / len(yes) / len(no)
    assert summary(out)["eval"]["auc"] == pytest.approx(exact, abs=1e-4)


def test_a_user_can_work_in_the_folder_of_the_data(clicks, tmp_path):
    (tmp_path / "clicks.csv").write_bytes(clicks.read_bytes())
    tbe, worker = shlex.quote(str(TBE)), shlex.quote(str(WORKER))
    script = f"""
        {tbe} init . > job.toml
        {tbe} launch --config job.toml --out runs/first --set data.train=.
        {worker} --config job.toml --out runs/second --set data.train=.
        {worker} --config job.toml --out runs/third > train.log
    """
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True, timeout=300)
    assert [summary(each)["eval"]["samples"] for each in (tmp_path / "runs").iterdir()] == [
        1000
    ] * 3


def test_more_shards_than_a_process_can_map_are_shuffled(job, tmp_path, out):
    header = b'{"ids.id":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},'
    header += b'"label":{"dtype":"U8","shape":[1],"data_offsets":[1,2]}}'
    (folder := tmp_path / "data").mkdir()
    count = min(70_000, int(Path("/proc/sys/vm/max_map_count").read_text()) + 4000)
    for i in range(count):
        if i < 2:
            (folder / str(i)).write_bytes(struct.pack("<Q", len(header)) + header + bytes([7, i]))
        else:
            os.link(folder / str(i % 2), folder / str(i))
    train(job, out, "train.shuffle=true")
    assert summary(out)["samples"] == count
