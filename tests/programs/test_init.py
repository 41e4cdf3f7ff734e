"""What tbe init makes of the order of rows and of what drives their labels."""

import csv
import itertools
import math
import random
import time

import pytest
import tomllib

from programs import TBE, run, summary, train


def ratings(count=6000):
    """The label depends on the item, on a step in the price, and on two columns together."""
    draw = random.Random(5)
    effects = [draw.gauss(0, 1) for _ in range(50)]
    for i in range(count):
        item, price, device, place = (
            draw.randrange(50),
            draw.uniform(0, 100),
            draw.randrange(2),
            draw.randrange(2),
        )
        logit = effects[item] + (price > 37) * 2 + (device == place) * 2 - 2
        yield {
            "label": int(draw.random() < 1 / (1 + math.exp(-logit))),
            "time": 1_700_000_000 + 400 * i,
            "user": f"u{draw.randrange(300)}",
            "item": f"i{item}",
            "device": f"d{device}",
            "place": f"p{place}",
            "price": f"{price:.2f}",
            "income": "" if i % 7 == 0 else f"{draw.lognormvariate(10, 1):.1f}",
        }


def write(path, rows):
    lines = [rows[0], *(map(str, row.values()) for row in rows)]
    path.write_text("".join(",".join(line) + "\n" for line in lines))


def init(folder, rows, *flags):
    write(folder / "data.csv", rows)
    (folder / "job.toml").write_text(run(TBE, "init", folder / "data.csv", *flags).stdout)
    return tomllib.loads((folder / "job.toml").read_text())


def test_it_scales_numbers_and_finds_steps_crosses_and_times(tmp_path):
    job = init(tmp_path, list(ratings()))
    price, income = job["scaling"]
    assert (price["log"], "missing_flag" in price) == (False, False)
    assert (price["center"], price["scale"]) == pytest.approx((50, 100 / 12**0.5), rel=0.03)
    assert (income["log"], income["missing_flag"]) == (True, True)
    assert (income["center"], income["scale"]) == pytest.approx((10, 1), rel=0.05)
    derived = {each["name"]: each for each in job["derived"]}
    assert {*derived} == {
        "time hour",
        "time weekday",
        "price bucket",
        "income bucket",
        "device x place",
    }
    assert min(abs(each - 37) for each in derived["price bucket"]["boundaries"]) < 0.5


@pytest.mark.parametrize(
    ("key", "holdout"),
    [
        (lambda row: row["time"], "end"),
        (lambda row: -row["time"], "start"),
        (lambda row: row["label"], "random"),
        (lambda row: row["user"], "random"),
        (lambda row: float(row["price"]), "random"),
    ],
)
def test_its_job_is_as_good_however_the_rows_are_sorted(tmp_path, out, key, holdout):
    job = init(tmp_path, sorted(ratings(), key=key))
    assert job["data"]["holdout_from"] == holdout
    run(TBE, "train", "--config", tmp_path / "job.toml", "--out", out)
    assert summary(out)["stopped_early"]
    assert summary(out)["eval"]["auc"] > 0.81
    assert summary(out)["eval"]["calibration"] == pytest.approx(1, abs=0.07)


@pytest.mark.parametrize("files", [1, 20])
@pytest.mark.parametrize(
    "key", [lambda row: row["time"], lambda row: -row["time"], lambda row: row["user"]]
)
def test_the_holdouts_labels_decide_nothing_of_the_model(tmp_path, out, key, files):
    """Of 20 files of different sizes, init samples only 16."""
    draw = random.Random(1)
    rows = sorted((row | {"x": int(draw.expovariate(0.05))} for row in ratings()), key=key)
    ends = [len(rows) * (i + 1) ** 2 // files**2 for i in range(files)]
    (folder := tmp_path / "data").mkdir()

    def propose():
        for begin, end in itertools.pairwise([0, *ends]):
            write(folder / f"{end}.csv", rows[begin:end])
        (tmp_path / "job.toml").write_text(text := run(TBE, "init", folder).stdout)
        return tomllib.loads(text)

    before = propose()
    train(tmp_path / "job.toml", out, "train.max_steps=1")
    scores = run(TBE, "predict", out, "--keep=time", "--out=-").stdout.splitlines()
    held = {int(line["time"]) for line in csv.DictReader(scores)}
    assert len(held) == 1200
    for row in rows:
        if row["time"] in held:
            row["label"] = int(
                row["x"] % 2 or (float(row["price"]) > 80) != (row["device"] == "d1")
            )
    assert propose() == before


def test_a_threshold_weights_and_groups_reach_the_evaluation(tmp_path, out):
    rows = [row | {"label": 2 + 2.5 * row["label"], "w": 1 + 3 * row["label"]} for row in ratings()]
    job = init(tmp_path, rows, "--label-threshold=4", "--weight=w", "--group=item")
    assert "w" not in [*job["data"]["dense"], *(table["name"] for table in job["tables"])]
    train(tmp_path / "job.toml", out, ranks=2)
    figures = summary(out)["eval"]
    assert figures["groups"] >= 45
    assert 0.7 < figures["group_auc"] < figures["auc"]
    scores = run(TBE, "predict", out, "--out", "-").stdout.split()[1:]
    assert sum(map(float, scores)) / len(scores) > 0.65


@pytest.mark.parametrize("form", ["%Y-%m-%dT%H:%M:%S", "%m/%d/%Y %I:%M %p", "%d %b %Y %H:%M:%S"])
def test_times_are_found_however_they_are_written(tmp_path, form):
    rows = [row | {"time": time.strftime(form, time.gmtime(row["time"]))} for row in ratings()]
    derived = init(tmp_path, rows)["derived"]
    assert [each["type"] for each in derived if each["columns"] == ["time"]] == ["hour", "weekday"]


def test_a_column_that_one_cell_spoils_gets_a_warning(tmp_path):
    init(tmp_path, [*ratings(99), next(ratings()) | {"price": "#REF!"}])
    warning = run(TBE, "init", tmp_path / "data.csv").stderr
    assert '"price" is left out: it holds numbers, but also "#REF!"' in warning


def test_a_date_that_matters_gets_periods_and_a_large_quantity_is_no_date(tmp_path, out):
    draw, rows = random.Random(1), []
    for _ in range(3000):
        joined, revenue = (
            draw.randrange(1_600_000_000, 1_700_000_000),
            draw.randrange(10**9, 3 * 10**9),
        )
        label = draw.random() < (0.8 if joined > 1_650_000_000 else 0.2)
        rows.append(
            {"label": label, "joined": time.strftime("%F", time.gmtime(joined)), "revenue": revenue}
        )
    assert init(tmp_path, rows)["data"]["dense"] == ["revenue"]
    train(tmp_path / "job.toml", out)
    assert summary(out)["eval"]["auc"] > 0.75


def test_rare_positives_are_well_calibrated_from_the_first_step(tmp_path, out):
    init(tmp_path, [row | {"label": int(i % 50 == 7)} for i, row in enumerate(ratings())])
    train(tmp_path / "job.toml", out, "train.max_steps=1")
    assert summary(out)["eval"]["calibration"] == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(
    "leak", [lambda label: "no" if label else "n/a", lambda label: 3 * label + 0.5]
)
def test_a_column_that_tells_the_label_gets_a_warning(tmp_path, leak):
    init(tmp_path, [row | {"later": leak(row["label"])} for row in ratings(999)])
    [warning] = run(TBE, "init", tmp_path / "data.csv").stderr.splitlines()
    assert '"later" alone tells every label' in warning


def test_a_holdout_that_the_source_has_learned_and_other_scales_are_refused(tmp_path, out):
    init(tmp_path, list(ratings(999)))
    train(tmp_path / "job.toml", out)
    again = [TBE, "train", "--config", tmp_path / "job.toml", "--init-from", out, "--out"]
    assert "has learned this job's evaluation data" in run(*again, tmp_path / "a", status=2).stderr
    refused = run(*again, tmp_path / "b", "--set=scaling.price.scale=1", status=2)
    assert "scaling.price" in refused.stderr


def test_numbers_alone_and_a_handful_of_rows_still_give_a_job(tmp_path, out):
    init(tmp_path, [{"label": i % 2, "x": i / 3} for i in (3, 0, 2, 1)])
    train(tmp_path / "job.toml", out)
    assert summary(out)["eval"] is None
