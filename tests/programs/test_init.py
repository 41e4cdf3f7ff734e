"""What tbe init makes of the order of rows and of what drives their labels."""

import math
import random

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


def init(folder, rows, *flags):
    lines = [rows[0], *(map(str, row.values()) for row in rows)]
    (folder / "data.csv").write_text("".join(",".join(line) + "\n" for line in lines))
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
    ("column", "holdout"), [("time", "end"), ("label", "random"), ("user", "random")]
)
def test_its_job_is_as_good_however_the_rows_are_sorted(tmp_path, out, column, holdout):
    job = init(tmp_path, sorted(ratings(), key=lambda row: row[column]))
    assert job["data"]["holdout_from"] == holdout
    run(TBE, "train", "--config", tmp_path / "job.toml", "--out", out)
    assert summary(out)["stopped_early"]
    assert summary(out)["eval"]["auc"] > 0.81
    assert summary(out)["eval"]["calibration"] == pytest.approx(1, abs=0.07)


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


def test_numbers_alone_and_a_handful_of_rows_still_give_a_job(tmp_path, out):
    init(tmp_path, [{"label": i % 2, "x": i / 3} for i in (3, 0, 2, 1)])
    train(tmp_path / "job.toml", out)
    assert summary(out)["eval"] is None
