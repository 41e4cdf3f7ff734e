"""What earlier versions stored keeps its rules, its scores and its course."""

import csv
import shutil

import pytest
import tomllib

from programs import ROOT, TBE, WORKER, contents, errors, run, summary, train, training

OLD_RULES = {"order": "bytes", "id_text": "literal", "numbers": "plain"}
NEW_RULES = {"order": "natural", "id_text": "normalized", "numbers": "formatted"}


def copy_of(name, tmp_path):
    """As if it had been made here."""
    folder = shutil.copytree(ROOT / "tests/fixtures" / name, tmp_path / name)
    for file in [folder / "run/job.toml", *folder.glob("run/data.json")]:
        file.write_text(file.read_text().replace("/srv/clicks", str(folder)))
    return folder


@pytest.fixture
def old(tmp_path):
    return copy_of("run-v1-numbered", tmp_path)


def scores_in(file):
    with file.open(newline="") as lines:
        rows = list(csv.DictReader(lines))
    return [row["user"] for row in rows], [float(row["score"]) for row in rows]


def assert_scores(out, expected, *data):
    run(WORKER, "predict", out, *data, "--keep=user", "--out", out.parent / "now.csv")
    (users, scores), then = scores_in(out.parent / "now.csv"), scores_in(expected)
    assert users == then[0]
    assert scores == pytest.approx(then[1], abs=1e-6)


def rules_of(out):
    data = tomllib.loads((out / "job.toml").read_text())["data"]
    return {key: data[key] for key in OLD_RULES}


def test_an_old_run_gives_its_scores(old):
    assert_scores(old / "run", old / "scores.csv")


@pytest.mark.parametrize("ranks", [1, 2])
def test_it_resumes_from_the_unchanged_job_file_to_the_model_that_it_would_have_reached(old, ranks):
    train(old / "job.toml", old / "run", "train.max_steps=11", ranks=ranks)
    assert rules_of(old / "run") == OLD_RULES
    assert "step 11" in train(old / "job.toml", old / "run").stdout
    assert_scores(old / "run", old / "final-scores.csv")


def test_its_own_job_file_repeats_it_and_the_users_starts_a_run_with_the_new_rules(old):
    train(old / "run/job.toml", old / "again", "train.max_steps=0")
    assert_scores(old / "again", old / "final-scores.csv")
    train(old / "job.toml", old / "new")
    assert rules_of(old / "new") == NEW_RULES
    assert summary(old / "new")["bad_rows"] != summary(old / "again")["bad_rows"]


def test_a_job_that_takes_its_model_over_keeps_its_ids(old):
    run(*training(old / "job.toml", old / "next"), "--init-from", old / "run")
    assert rules_of(old / "next") == NEW_RULES | {"id_text": "literal"}


def test_it_is_still_finished_and_still_knows_its_data_and_settings(old):
    before = contents(old / "run")
    assert "already finished" in train(old / "job.toml", old / "run", "train.max_steps=7").stdout
    for settings, says in [
        (["train.max_steps=7", "optimizer.learning_rate=1"], "no steps left"),
        (["data.decimal=comma"], "data.decimal"),
        (["data.order=natural"], 'data.order is "bytes" in the checkpoint'),
    ]:
        assert says in errors(train(old / "job.toml", old / "run", *settings, status=2).stderr)[0]
    file = old / "data/day_0.csv"
    file.write_text(file.read_text().replace(",", "0,", 6).replace("0,", ",", 5))
    assert "other data" in train(old / "job.toml", old / "run", status=2).stderr
    assert contents(old / "run") == before


def test_a_run_on_old_shards_reads_text_as_they_were_hashed(old):
    train(old / "shards/_job.toml", old / "sharded")
    assert rules_of(old / "sharded")["id_text"] == "literal"
    text = [f"--set=data.{key}={value}" for key, value in OLD_RULES.items()]
    text += [f"--set=data.train={old}/data", "--set=data.bad_rows=skip"]
    assert_scores(old / "sharded", old / "final-scores.csv", *text)
    train(old / "job.toml", old / "new")
    done = run(WORKER, "predict", old / "new", old / "shards", "--out", old / "mixed.csv")
    assert "convert the text again" in done.stderr


def test_a_run_of_format_2_gives_its_scores_and_resumes(tmp_path):
    folder = copy_of("run-v2", tmp_path)
    assert_scores(folder / "run", folder / "scores.csv")
    file = folder / "data.csv"
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))  # so its digest is checked
    train(folder / "job.toml", folder / "run")
    assert_scores(folder / "run", folder / "final-scores.csv")
    assert "sound" in run(TBE, "inspect", folder / "run").stdout


def test_a_run_of_a_later_format_is_refused(old):
    file = old / "run/job.toml"
    file.write_text(file.read_text().replace("format 1", "format 99"))
    assert "format 99" in train(old / "job.toml", old / "run", status=2).stderr
