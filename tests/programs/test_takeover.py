"""--init-from with a job whose inputs differ, and tbe init --extend."""

import csv
import os
import random

import pytest

from programs import SHAMPOO, TBE, errors, run, train, training

#: With no rate, a step changes nothing.
STILL = ["optimizer.learning_rate=0", "dense_optimizer.learning_rate=0", "train.max_steps=1"]
COLUMNS = ["label", "x", "y", "z", "a", "b", "c", "d", "e", "f"]


def write_data(path, columns, seed=0):
    draw = random.Random(seed)
    with path.open("w") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        for _ in range(1500):
            row = {name: f"{name}{draw.randrange(9)}" for name in "abcdef"}
            row |= {name: draw.choice(["", *[round(draw.gauss(0, 3), 2)] * 9]) for name in "xyz"}
            writer.writerow(row | {"label": int(draw.random() < 0.2 + 0.6 * (row["a"] < "a4"))})
    return path


def write_job(path, dense, tables):
    path.write_text(
        f"data = {{train = 'data.csv', dense = {dense}}}\ntables = [{', '.join(tables)}]\n"
    )
    return path


def scores(out):
    printed = run(TBE, "predict", out, out.with_name("data.csv"), "--out", "-").stdout
    return [float(line) for line in printed.splitlines()[1:]]


A = "{name = 'a', ids = 'key', dim = 4}"
B = "{name = 'bc', rows = 50, dim = 4, features = ['b', 'c']}"
D = "{name = 'd', rows = 50, dim = 8}"


@pytest.fixture
def monday(tmp_path):
    write_data(tmp_path / "data.csv", COLUMNS)
    return write_job(tmp_path / "monday.toml", ["x", "y"], [A, B, D])


@pytest.mark.parametrize("model", [[], ["model.type=dcnv2", "model.cross_rank=5"], SHAMPOO])
def test_new_and_reordered_inputs_leave_the_scores_and_then_learn(monday, tmp_path, out, model):
    train(monday, out, *model, "train.epochs=3")
    wider = "{name = 'ef', ids = 'hash', rows = 50, dim = 8, features = ['e', 'f']}"
    tables = [
        wider,
        D,
        B.replace("'b', 'c'", "'c', 'e', 'b'"),
        "{name = 'f', ids = 'key', dim = 8}",
        A,
    ]
    tuesday = write_job(tmp_path / "tuesday.toml", ["z", "y", "x"], tables)
    done = run(*training(tuesday, tmp_path / "still", *model, *STILL), "--init-from", out)
    for line in [
        'new tables: "ef", "f"',
        'reordered tables: "d", "a"',
        'new numeric columns: "z"',
        'reordered numeric columns: "y", "x"',
        'new features of table "bc": "e"',
    ]:
        assert f"\n  {line}\n" in done.stdout
    assert scores(tmp_path / "still") == pytest.approx(scores(out), abs=1e-6)

    run(*training(tuesday, tmp_path / "next", *model), "--init-from", out)
    train(tuesday, tmp_path / "next", *model, "train.epochs=2", ranks=2)
    before = scores(tmp_path / "next")
    data = tmp_path / "data.csv"
    data.write_text(data.read_text().replace(",f1", ",f2"))
    assert scores(tmp_path / "next") != before


def test_the_optimizers_state_follows_its_inputs_to_their_new_places(monday, tmp_path, out):
    train(monday, out)
    reordered = write_job(tmp_path / "reordered.toml", ["y", "x"], [D, B, A])
    for job in (monday, reordered):
        run(*training(job, tmp_path / job.stem), "--init-from", out)
    assert scores(tmp_path / "reordered") == pytest.approx(scores(tmp_path / "monday"), abs=1e-5)


def test_a_dropped_table_counts_as_an_empty_cell(monday, tmp_path, out):
    train(monday, out)
    fewer = write_job(tmp_path / "fewer.toml", ["y"], [B, D])
    done = run(*training(fewer, tmp_path / "next", *STILL), "--init-from", out)
    assert 'dropped tables: "a"\n  dropped numeric columns: "x"' in done.stdout
    data = tmp_path / "data.csv"
    rows = list(csv.DictReader(data.open()))
    with data.open("w") as file:
        (writer := csv.DictWriter(file, COLUMNS)).writeheader()
        writer.writerows(row | {"a": "", "x": ""} for row in rows)
    assert scores(tmp_path / "next") == pytest.approx(scores(out), abs=1e-6)


@pytest.mark.parametrize(
    ("setting", "remedy"),
    [
        ("tables.d.rows=60", "afresh under another name"),
        ("tables.d.ids=key", "afresh under another name"),
        ("tables.a.dim=8", "afresh under another name"),
        ("model.top=[32]", "Only the model's inputs can change"),
        ("model.bottom_dim=8", "Only the model's inputs can change"),
    ],
)
def test_what_cannot_carry_over_is_refused_with_the_remedy(monday, tmp_path, out, setting, remedy):
    train(monday, out)
    done = run(*training(monday, tmp_path / "next", setting), "--init-from", out, status=2)
    assert remedy in errors(done.stderr)[0]


@pytest.mark.parametrize("earlier", ["job.toml", "run"])
def test_init_extends_a_job_so_that_its_model_carries_over(tmp_path, out, earlier):
    first = write_data(tmp_path / "monday.csv", ["label", "x", "y", "a", "b", "c"])
    text = run(TBE, "init", first).stdout
    section = text[text.rindex("[[tables]]", 0, text.index('name = "c"')) :].split("\n\n")[0]
    (tmp_path / "job.toml").write_text(text.replace(section, ""))
    train(tmp_path / "job.toml", out)

    second = write_data(tmp_path / "data.csv", ["d", "label", "z", "x", "a", "c"], seed=1)
    (tmp_path / "anew.toml").write_text(run(TBE, "init", second).stdout)
    done = run(*training(tmp_path / "anew.toml", tmp_path / "anew"), "--init-from", out, status=2)
    assert "tbe init --extend" in done.stderr

    extended = run(TBE, "init", "--extend", tmp_path / earlier, second)
    assert '"z" is a new numeric column' in extended.stderr
    (tmp_path / "next.toml").write_text(extended.stdout)
    done = run(*training(tmp_path / "next.toml", tmp_path / "next"), "--init-from", out)
    assert not done.stderr
    assert 'new tables: "d"' in done.stdout
    assert 'dropped numeric columns: "y"' in done.stdout
    assert 'name = "c"' not in extended.stdout


def test_init_makes_a_job_follow_and_extends_it_by_the_latest_files(tmp_path, out):
    (log := tmp_path / "log").mkdir()
    os.utime(write_data(log / "1.csv", ["label", "x", "a", "b"]), (1, 1))
    (tmp_path / "job.toml").write_text(run(TBE, "init", log).stdout)
    train(tmp_path / "job.toml", out)
    write_data(log / "2.csv", ["label", "x", "a", "c"], seed=1)
    extended = run(TBE, "init", "--extend", out, log, "--follow").stdout
    assert "every_seconds" not in extended
    assert f'train = ["{log}"]' in extended
    (tmp_path / "next.toml").write_text(extended)
    command = training(
        tmp_path / "next.toml", tmp_path / "next", "train.max_steps=3", "data.settle_seconds=0"
    )
    done = run(*command, "--init-from", out)
    assert 'new tables: "c"' in done.stdout
    assert 'dropped tables: "b"' in done.stdout
    assert not done.stderr
