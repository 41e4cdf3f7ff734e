"""tbe init, tbe convert and tbe-worker predict."""

import csv
import math
import random
import re

import pytest
import tomllib

from live import exported
from programs import TBE, WORKER, errors, history, on_ranks, run, summary, train

SMALL = ["tables.*.rows=999", "train.batch_size=100"]


def init(data, folder, *flags):
    folder.mkdir(exist_ok=True)
    (folder / "job.toml").write_text(run(TBE, "init", data, *flags).stdout)
    return folder / "job.toml"


def predict(out, *arguments, ranks=1, status=0):
    file = out.with_name("scores.csv")
    done = run(*on_ranks(ranks), WORKER, "predict", out, *arguments, "--out", file, status=status)
    if status != 0:
        return errors(done.stderr)
    with file.open(newline="") as lines:
        return list(csv.DictReader(lines)), done.stdout


def write(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def shop_log(count):
    draw = random.Random(2)
    effects = [draw.gauss(0, 1.5) for _ in range(300)]
    for i in range(count):
        store, price = int(300 * draw.random() ** 3), draw.uniform(1, 99)
        chance = 1 / (1 + math.exp(-effects[store] + math.log(price / 40)))
        yield {
            "": i,
            "request": f"{draw.getrandbits(64):x}",
            "when": 1_700_000_000 + i // 3,
            "day": f"2024-03-{1 + i // 2000:02}",
            "version": "v1",
            "notes": "",
            "userId": draw.randrange(4000),
            "c7": store,
            "weekday": draw.randrange(7),
            'a "town"\n# \\': draw.choice(["Köln", "Sète"]),
            "tags": "|".join(draw.sample("abcdef", 2)),
            "price": f"{price:.2f}",
            "earlier": "?" if i == 9 else int(draw.expovariate(0.1)),
            "Price (EUR)": draw.randrange(50),
            "Bought": "yes" if draw.random() < chance else "no",
        }


def test_init_tells_the_columns_apart_and_its_job_trains_from_any_folder(
    tmp_path, out, monkeypatch
):
    write(tmp_path / "log [1].csv", list(shop_log(20_000)))
    monkeypatch.chdir(tmp_path)
    job = init("log [1].csv", tmp_path / "elsewhere", "--label", "bought")
    settings = tomllib.loads(job.read_text())
    tables = {table["name"]: table for table in settings["tables"] if "bucket" not in table["name"]}
    assert list(tables) == ["userId", "c7", "weekday", 'a "town"\n# \\', "tags"]
    assert settings["data"]["dense"] == ["price", "earlier", "Price (EUR)"]
    assert tables["tags"]["bag_size"] == 2
    assert all(table["ids"] == "key" and "rows" not in table for table in tables.values())
    reasons = dict(re.findall(r'# "(\w*)" is left out: (.*)', job.read_text()))
    assert list(reasons) == ["", "request", "when", "day", "version", "notes"]
    assert "constant" in reasons["version"]
    monkeypatch.chdir("/")
    assert train(job, out).stderr == ""
    assert summary(out)["eval"]["auc"] > 0.78


def test_init_writes_utf8_where_it_cuts_a_columns_name_short(tmp_path):
    name = "値".encode() * 30
    rows = b"".join(b"%d,same,u%d\n" % (i % 2, i % 7) for i in range(50))
    (tmp_path / "data").write_bytes(b"label," + name + b",user\n" + rows)
    text = run(TBE, "init", tmp_path / "data").stdout
    assert "is left out" in text
    assert [table["name"] for table in tomllib.loads(text)["tables"]] == ["user"]


def test_init_estimates_the_ids_beyond_its_sample(tmp_path):
    draw = random.Random(3)
    lines = [f"{i % 2},u{int(10 ** (6 * draw.random()))}\n" for i in range(1_000_000)]
    (tmp_path / "data").write_text("label,user\n" + "".join(lines))
    text = run(TBE, "init", tmp_path / "data").stdout
    rows, ids = (int(each) for each in re.findall(r"about (\d+)", text))
    assert rows == pytest.approx(1e6, rel=0.05)
    assert ids == pytest.approx(len({line[2:] for line in lines}), rel=0.25)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("clicks,user\n1,a\n", 'no column "label"'),
        ("label,user\n3,a\n4,b\n5,c\n", '"3" is not a label'),
        (",".join(f"f{i}" for i in range(40)) + ("\n1" + ",1" * 39) * 20, 'no column "label"'),
        ("label,user\n" + "1,a\n" * 9 + '0,"b\n' + "x\n" * 99, "never closed"),
        ("label,x\n1,0.5\n0,0.5\n", "no column holds ids"),
        ('label,user,x\n1,a,"1,234"\n0,b,2\n', "data.decimal"),
    ],
)
def test_init_prints_no_job_that_cannot_train(tmp_path, text, says):
    (tmp_path / "data").write_text(text)
    done = run(TBE, "init", tmp_path / "data", status=2)
    assert (says in done.stderr, done.stdout) == (True, "")


def test_scores_give_the_runs_auc_on_any_number_of_ranks(job, clicks, out):
    train(job, out, *SMALL, "tables.user.precision=int8", ranks=2)
    rows, printed = predict(out, "--keep", "label")
    pairs = [[float(row["score"]) for row in rows if row["label"] == label] for label in "01"]
    ordered = sum((yes > no) + (yes == no) / 2 for no in pairs[0] for yes in pairs[1])
    auc = summary(out)["eval"]["auc"]
    assert ordered / len(pairs[0]) / len(pairs[1]) == pytest.approx(auc, abs=1e-4)
    assert float(re.search(r"AUC ([\d.]+)", printed)[1]) == pytest.approx(auc, abs=1e-5)

    everything = predict(out, clicks, "--keep", "USER", "--force", ranks=3)[0]
    assert [row["USER"] for row in everything] == re.findall(r"u\d+", clicks.read_text())
    scores = [[float(row["score"]) for row in each] for each in (rows, everything[4000:])]
    assert scores[0] == pytest.approx(scores[1], abs=1e-6)


def test_keys_stay_text_and_labels_are_optional(job, tmp_path, out):
    train(job, out, *SMALL)
    keys = ["007", "-5", "1.0", 'a,"b"\nc', "=1+1", " @x", "-2+3", "+4"]
    rows = [{"=key": key, "user": "u1", "item": "i2", "tags": "", "price": "NA"} for key in keys]
    scored, printed = predict(out, write(tmp_path / "new.csv", rows), "--keep", "=key", ranks=3)
    assert [row["'=key"] for row in scored] == keys[:4] + ["'" + key for key in keys[4:]]
    assert "AUC" not in printed
    some = [row | {"label": label} for row, label in zip(rows, ["1", "", "0"], strict=False)]
    assert "of 2 labelled samples" in predict(out, write(tmp_path / "new.csv", some), "--force")[1]


def test_a_failed_prediction_leaves_all_files_alone(job, tmp_path, out):
    train(job, out, *SMALL)
    before = predict(out)[0]
    (tmp_path / "bad.csv").write_text((tmp_path / "clicks.csv").read_text() + "1,u1\n")
    [message] = predict(out, tmp_path / "bad.csv", ranks=2, status=2)
    assert "bad.csv:5002" in message
    assert "--keep" in predict(out, "--keep", "nothing", "--force", status=2)[0]
    assert "not the folder of a run" in predict(tmp_path / "none", status=2)[0]
    assert "exists" in run(WORKER, "predict", out, "--out", job, status=2).stderr
    with (tmp_path / "scores.csv").open() as lines:
        assert list(csv.DictReader(lines)) == before
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("ranks", [1, 3])
def test_shards_train_and_score_as_their_text_does(job, clicks, tmp_path, out, ranks):
    settings = [*SMALL, "data.holdout=0", f"data.eval={clicks}"]
    train(job, out, *settings, ranks=ranks)
    run(TBE, "convert", "--config", job, *(f"--set={s}" for s in settings), "--out", tmp_path / "a")
    shards, other = (tmp_path / "a").rename(tmp_path / "moved"), tmp_path / "other"
    train(shards / "_job.toml", other, ranks=ranks)
    assert exported(other) == exported(out)
    assert summary(other)["eval"] == summary(out)["eval"]
    assert predict(out, shards)[0] == predict(out, clicks)[0]


@pytest.mark.parametrize("window", [0, 700])
def test_a_shuffled_run_resumes_to_the_same_bits_from_text_or_shards(job, tmp_path, out, window):
    settings = [*SMALL, "train.shuffle=true", "train.epochs=2", "dense_optimizer.total_steps=80"]
    settings.append(f"train.shuffle_window={window}")
    run(TBE, "convert", "--config", job, "--out", f"{tmp_path}/shards/")
    whole, plain = tmp_path / "whole", tmp_path / "plain"
    train(tmp_path / "shards/_job.toml", whole, *settings)
    train(job, plain, *settings, "train.shuffle=false")
    assert history(plain)[0]["loss"] != history(whole)[0]["loss"]
    train(job, out, *settings, "train.max_steps=55")
    assert "train.shuffle" in train(job, out, *settings, "train.shuffle=false", status=2).stderr
    train(job, out, *settings)
    assert exported(out) == exported(whole)


def test_a_conversion_is_whole_or_not_there(job, tmp_path):
    with (tmp_path / "clicks.csv").open("a") as file:
        file.write("1,u1,i1,,dear\n")
    command = [TBE, "convert", "--config", job, "--out", tmp_path / "shards"]
    assert "clicks.csv:5002" in run(*command, status=2).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["clicks.csv", "job.toml"]
    done = run(*command, "--set=data.bad_rows=skip")
    assert ("5000 samples" in done.stdout, "skipped 1 bad row" in done.stderr) == (True, True)
    assert "not an empty folder" in run(*command, status=2).stderr
    inside = [*command[:-1], tmp_path / "shards/more", f"--set=data.train={tmp_path}/shards"]
    assert "would become part of the data" in run(*inside, status=2).stderr
