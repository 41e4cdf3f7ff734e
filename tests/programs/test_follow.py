"""Jobs that learn from the files of a folder as they arrive."""

import gzip
import json
import os
import shutil
import signal
import time

import pytest

from live import Log, events, exported, running, saved_steps, wait_for
from programs import TBE, errors, history, on_ranks, run, summary, train, training
from scraping import documented, families_in, free_ports, get

FOLLOW = Log.SETTINGS


@pytest.fixture
def log(job, monkeypatch):
    monkeypatch.chdir(job.parent)
    return Log(job)


def states(out):
    lines = run(TBE, "files", out).stdout.splitlines()[1:]
    return [
        (line[:9].strip(), int(line[9:22]), line.split("/log/")[1].split(":")[0]) for line in lines
    ]


def test_whole_batches_give_the_model_of_one_epoch_over_the_same_files(job, log, out, tmp_path):
    for number in (10, 9, 1):
        log.write(f"part-{number}.csv", number * 300, 300)
    train(job, tmp_path / "epoch", *FOLLOW[1:], "data.holdout=0")
    done = train(job, out, *FOLLOW, "train.max_steps=9")
    assert "data.holdout has no effect" in done.stderr
    assert exported(out) == exported(tmp_path / "epoch")
    assert states(out) == [("covered", 300, f"part-{number}.csv") for number in (1, 9, 10)]


def test_the_running_figures_are_those_of_scoring_each_batch_before_it_is_learned(
    job, log, out, tmp_path
):
    log.write("0.csv", 0, 3000)
    short = [*FOLLOW, "train.batch_size=1000", "train.running_samples=1e12"]
    train(job, out, *short, "train.max_steps=2")
    first = summary(out)["eval"]
    third = log.write("../third.csv", 2000, 1000)
    scored = run(TBE, "predict", out, third, "--out", tmp_path / "scores.csv").stdout
    train(job, out, *short, "train.max_steps=3", "train.micro_batches=3", ranks=2)
    all_three = summary(out)["eval"]
    assert (first["samples"], all_three["samples"]) == (2000, 3000)
    loss = 3 * all_three["logloss"] - 2 * first["logloss"]
    assert loss == pytest.approx(float(scored.split("log loss ")[1][:8]), abs=1e-5)


def test_kills_and_other_ranks_keep_the_order_of_arrival(job, log, out, tmp_path):
    never = [*FOLLOW, "checkpoint.every_seconds=1e6"]
    with running(training(job, out, *never), out) as live:
        log.write("z.csv", 0, 250)
        log.await_learned(out, 250)
        live.tbe("checkpoint")
        for name, first in [("y.csv", 250), ("x.csv", 500)]:
            log.write(name, first, 250)
            log.await_learned(out, first + 250)
        assert run(TBE, "files", out, "--covered").stdout == f"{log.folder}/z.csv\n"
        live.process.kill()
    (log.folder / "z.csv").unlink()
    (log.folder / "y.csv").rename(log.folder / "renamed.csv")
    log.write("a.csv", 750, 250)
    other_ranks = shutil.copytree(out, tmp_path / "other")
    train(job, out, *never, "train.max_steps=12")
    train(job, other_ranks, *never, "train.max_steps=12", ranks=3)
    assert summary(out)["samples"] == summary(other_ranks)["samples"] == 1000
    assert summary(out)["loss"] == pytest.approx(summary(other_ranks)["loss"], abs=1e-5)

    shutil.rmtree(log.folder)
    for number in range(4):
        log.write(f"{number}.csv", 250 * number, 250)
    train(job, tmp_path / "unbroken", *never, "train.max_steps=12")
    assert exported(out) == exported(tmp_path / "unbroken")


def test_a_file_is_left_until_it_is_whole(job, log, out):
    text = log.text(0, 200)
    packed = gzip.compress(log.text(200, 200).encode())
    log.folder.mkdir()
    (log.folder / "cut.csv").write_text(text[:-3])
    (log.folder / "cut.csv.gz").write_bytes(packed[:-200])
    log.write("upload.csv.part", 400, 200)
    with (log.folder / "open.csv").open("w") as file:
        file.write(log.text(600, 200))
        file.flush()
        with running(training(job, out, *FOLLOW, "data.settle_seconds=1"), out) as live:
            log.write("whole.csv", 800, 100)
            log.await_learned(out, 100)
            assert [name for _, _, name in states(out)] == ["whole.csv"]
            assert "3 files waiting, 0 set aside" in live.tbe("status").stdout
            file.close()
            (log.folder / "cut.csv").write_text(text)
            (log.folder / "cut.csv.gz").write_bytes(packed)
            (log.folder / "upload.csv.part").rename(log.folder / "upload.csv")
            log.await_learned(out, 900)
            live.tbe("stop")
            assert "warning: " + str(log.folder) not in live.ends()


def test_a_bad_file_is_set_aside_counted_and_learned_once_it_is_mended(job, log, out):
    port = free_ports()
    bad = log.write("1.csv", 0, 500)
    bad.write_text(bad.read_text() + "maybe,1,2,3,4\n")
    log.write("2.csv", 500, 0)
    log.write("3.csv", 500, 100)
    with running(
        [*on_ranks(2), *training(job, out, *FOLLOW, f"monitoring.port={port}")], out
    ) as live:
        log.await_learned(out, 100)
        assert states(out)[0] == ("set aside", 0, "1.csv")
        wait_for(lambda: saved_steps(out) == [1])
        scrape = get(f"http://127.0.0.1:{port}/metrics")
        assert documented(following=True).items() < families_in([scrape]).items()
        for line in [
            'tbe_files_total{rank="0",outcome="set_aside"} 1',
            'tbe_files_total{rank="0",outcome="learned"} 2',
            'tbe_waiting_for_data{rank="0"} 1',
            'tbe_files_waiting{rank="0"} 0',
        ]:
            assert line in scrape.splitlines()
        assert 0 < float(scrape.split('tbe_data_age_seconds{rank="0"}')[1].split()[0]) < 300
        log.write("1.csv", 0, 500)
        log.await_learned(out, 600)
        assert "set aside" not in [state for state, _, _ in states(out)]
        live.tbe("stop")
        assert '"maybe" is not a label' in live.ends()
    assert len(events(out, "bad_file")) == 1


def test_no_sample_comes_twice_from_a_file_that_grows_or_is_rotated(job, log, out):
    path = log.write("app.csv", 0, 100)

    def until_known(name):
        wait_for(lambda: states(out)[-1][1:] == (0, name))

    with running(training(job, out, *FOLLOW), out) as live:
        log.await_learned(out, 100)
        path.write_text(log.text(0, 130))
        log.await_learned(out, 130)
        os.utime(path)
        until_known("app.csv")
        path.rename(log.folder / "app.csv.1")
        until_known("app.csv.1")
        run("gzip", log.folder / "app.csv.1")
        until_known("app.csv.1.gz")
        log.write("app.csv", 200, 50)
        log.await_learned(out, 180)
        shutil.copy(path, log.folder / "same rows.csv")
        log.await_learned(out, 230)
        live.tbe("stop")
    assert [count for _, count, _ in states(out) if count] == [100, 30, 50, 50]


def test_a_file_that_goes_before_it_is_covered_is_reported_and_the_job_goes_on(job, log, out):
    log.write("1.csv", 0, 300)
    log.write("2.csv", 300, 100)
    train(job, out, *FOLLOW, "train.max_steps=1")
    (log.folder / "1.csv").unlink()
    done = train(job, out, *FOLLOW, "train.max_steps=2")
    assert "200 samples are not learned" in done.stderr
    assert summary(out)["samples"] == 200

    (out / "files.jsonl").unlink()
    assert "would learn again" in errors(train(job, out, *FOLLOW, status=2).stderr)[0]
    assert "data.follow is true in the checkpoint" in train(job, out, *FOLLOW[1:], status=2).stderr


def test_rotations_that_happen_between_two_looks_repeat_no_sample(job, log, out):
    log.write("a.csv", 0, 100)
    copied = log.write("b.csv", 100, 30)
    log.write("c.csv", 200, 200)
    train(job, out, *FOLLOW, "train.max_steps=4")
    run("gzip", log.write("a.csv", 0, 107))
    shutil.copy(copied, log.folder / "b.csv.1")
    log.write("b.csv", 0, 0)
    (log.folder / "c.csv").unlink()
    (log.folder / "d.csv").write_text(log.text(200, 150) + "".join(log.rows[900:950]))
    assert "warning: " + str(log.folder) not in train(job, out, *FOLLOW, "train.max_steps=7").stderr
    assert [count for _, count, _ in states(out) if count] == [100, 30, 200, 7, 200]


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_file_that_is_compressed_while_half_learned_is_learned_to_its_end(
    job, log, out, tmp_path, ranks
):
    shuffled = [*FOLLOW, "train.shuffle=true"]
    path = log.write("1.csv", 0, 500)
    train(job, tmp_path / "unbroken", *shuffled, "train.max_steps=5", ranks=ranks)
    train(job, out, *shuffled, "train.max_steps=2", ranks=ranks)
    run("gzip", path)
    train(job, out, *shuffled, "train.max_steps=3", ranks=ranks)
    assert run(TBE, "files", out, "--covered").stdout == ""
    train(job, out, *shuffled, "train.max_steps=5", ranks=ranks)
    assert exported(out) == exported(tmp_path / "unbroken")
    assert states(out) == [("covered", 200, "1.csv"), ("covered", 300, "1.csv.gz")]


def test_a_file_that_a_writer_holds_is_named_and_never_offered_for_deletion(job, log, out):
    path = log.write("1.csv", 0, 100)
    with running(training(job, out, *FOLLOW), out) as live:
        wait_for(lambda: saved_steps(out) == [1])
        with path.open("a") as file:
            assert run(TBE, "files", out, "--covered").stdout == ""
            print(log.rows[100], end="", file=file, flush=True)
            wait_for(lambda: "1.csv is still being written" in live.log.read_text())
        wait_for(lambda: run(TBE, "files", out, "--covered").stdout == f"{path}\n")


def test_a_takeover_goes_on_inside_the_file_where_the_earlier_run_stopped(job, log, out, tmp_path):
    shuffled = [*FOLLOW, "train.shuffle=true"]
    log.write("1.csv", 0, 500)
    train(job, tmp_path / "unbroken", *shuffled, "train.max_steps=5")
    train(job, first := tmp_path / "first", *shuffled, "train.max_steps=2")
    for steps in (1, 3):
        run(*training(job, out, *shuffled, f"train.max_steps={steps}"), "--init-from", first)
    assert states(out) == [("covered", 300, "1.csv")]
    assert exported(out) == exported(tmp_path / "unbroken")
    done = run(
        *training(job, tmp_path / "other", *FOLLOW, "train.max_steps=1"), "--init-from", first
    )
    assert "200 samples of" in done.stderr
    assert "are learned again" in done.stderr


def test_a_job_that_follows_knows_the_files_of_all_earlier_days_in_any_form(
    job, log, out, tmp_path
):
    earlier = []
    for day, name in enumerate(["mon.csv", "tue.csv", "wed.csv"]):
        path = log.write(name, 200 * day, 200)
        run(
            *training(job, tmp_path / name, *FOLLOW[1:], f"data.train={path}", "data.holdout=0"),
            *earlier,
        )
        earlier = ["--init-from", tmp_path / name]
    run("gzip", log.folder / "mon.csv")
    (log.folder / "tue.csv").rename(log.folder / "old.csv")
    log.write("wed.csv", 700, 250)
    done = run(*training(job, out, *FOLLOW, "train.max_steps=3"), *earlier)
    assert "wed.csv now holds other rows" in done.stderr
    assert [(count, name) for _, count, name in states(out) if count] == [(250, "wed.csv")]


def test_a_waiting_job_outlasts_its_timeout_and_ends_on_a_signal(job, log, out):
    patient = training(job, out, *FOLLOW, "runtime.timeout_seconds=2")
    with running([*on_ranks(2), *patient], out) as live:
        wait_for(lambda: "does not exist" in live.log.read_text())
        time.sleep(5)
        assert {rank["phase"] for rank in live.status()["ranks"]} <= {"waiting for data"}
        log.write("1.csv", 0, 100)
        log.await_learned(out, 100)
        os.kill(live.status()["ranks"][1]["pid"], signal.SIGTERM)
        live.ends()
    assert saved_steps(out) == [1]


@pytest.mark.parametrize("earlier", [FOLLOW[1:], [*FOLLOW, "train.max_steps=2"]])
def test_a_job_that_takes_over_a_model_learns_only_what_that_has_not(
    job, log, out, tmp_path, earlier
):
    log.write("1.csv", 0, 100)
    log.write("2.csv", 100, 100)
    train(job, tmp_path / "first", *earlier, "data.holdout=0")
    log.write("2.csv", 100, 130)
    log.write("3.csv", 300, 70)
    run(*training(job, out, *FOLLOW, "train.max_steps=2"), "--init-from", tmp_path / "first")
    assert [(count, name) for _, count, name in states(out) if count] == [
        (30, "2.csv"),
        (70, "3.csv"),
    ]


def test_its_history_events_and_ledger_stay_bounded(job, log, out):
    log.write("1.csv", 0, 100)
    train(job, out, *FOLLOW, "train.max_steps=1")
    for name in ("history.jsonl", "events.jsonl"):
        line = (out / name).read_text().splitlines(keepends=True)[-1]
        (out / name).write_text(line * (9_000_000 // len(line)))
    entry = json.loads((out / "files.jsonl").read_text())
    gone = [
        entry | {"serial": 2 + i, "path": f"/gone/{i}", "outcome": "known", "id": f"{i:x}"}
        for i in range(25_000)
    ]
    (out / "files.jsonl").write_text("".join(json.dumps(each) + "\n" for each in [entry, *gone]))
    log.write("2.csv", 100, 100)
    train(job, out, *FOLLOW, "train.max_steps=2")
    assert (out / "history.jsonl").stat().st_size < 8 << 20
    assert (out / "events.jsonl").stat().st_size < 4 << 20
    assert history(out)[-1]["samples"] == 200
    assert len((out / "files.jsonl").read_text().splitlines()) == 10_002


def test_a_schedule_needs_an_end(job, out):
    done = train(job, out, "data.follow=true", status=2)
    assert "dense_optimizer.total_steps is needed" in done.stderr
