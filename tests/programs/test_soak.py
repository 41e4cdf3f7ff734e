"""Jobs that are killed again and again. They take minutes, and so are left to test-long."""

import json
import os
import random
import shutil
import signal
import time

import pytest

from live import Log, events, exported, launching, running, wait_for
from programs import TBE, eval_figures, history, run, summary

SETTINGS = [
    "train.batch_size=64",
    "train.epochs=300",
    "checkpoint.every_steps=150",
    "optimizer.type=adam",
    "tables.item.precision=fp16",
    "tables.tags.placement=cached",
    # An epoch has far more users than this, so the table evicts all the while.
    "tables.user.ids=key",
    "tables.user.rows=500",
    "tables.user.min_count=2",
    "tables.user.count_memory=4MiB",
    "tables.user.precision=bf16",
    "tables.item.ids=key",
    "tables.item.expire_steps=20",
    "runtime.timeout_seconds=20",
]


def temporaries(out):
    return set(out.glob("checkpoints/.tbe-tmp-*"))


def await_ranks(live, restarts, starting):
    def pids():
        status = live.status() if (live.out / "control.json").exists() else {}
        found = [each["pid"] for each in status.get("ranks", [])]
        states = ("running", "starting") if starting else ("running",)
        return (
            status.get("restarts") == restarts
            and status["state"] in states
            and all(found)
            and found
        )

    found = wait_for(pids)
    live.note_memory()
    return found


def end(victim, out, restarts):
    os.kill(victim, signal.SIGKILL)
    wait_for(lambda: (out / "events.jsonl").exists() and len(events(out, "restart")) > restarts)


def test_twenty_kills_at_random_moments_change_no_bit(job, tmp_path, out):
    whole = tmp_path / "whole"
    run(*launching(job, whole, *SETTINGS, ranks=3))
    longest = summary(whole)["seconds"] / 40
    totals = json.loads((whole / "ranks.json").read_text())["ranks"]
    evicted = sum(rank["keys"].get("evicted", {}).get("user", 0) for rank in totals)
    assert evicted > 10 * summary(whole)["steps"]
    moments = random.Random(6)
    in_a_save = 0
    with running(
        launching(job, out, *SETTINGS, ranks=3, flags=["--max-restarts", 20]), out
    ) as live:
        for kill in range(20):
            # Every fifth comes during start-up, as soon as all ranks have joined.
            victim = moments.choice(await_ranks(live, kill, starting=kill % 5 == 0))
            left = temporaries(out)
            time.sleep(moments.uniform(0, longest) * bool(kill % 5))
            if kill % 5 in (1, 3):
                wait_for(lambda left=left: temporaries(out) - left)
                time.sleep(moments.uniform(0, 0.01))
            end(victim, out, kill)
            in_a_save += bool(temporaries(out) - left)
        live.ends()
        assert not live.leftovers()
        assert not os.listdir(live.scratch)
    print(in_a_save, "kills were during a save")
    assert in_a_save >= 2
    assert not events(out, "damage")
    assert exported(out) == exported(whole)
    assert (summary(out)["samples"], summary(out)["eval"]) == (1_200_000, summary(whole)["eval"])
    assert [line["step"] for line in history(out)] == [line["step"] for line in history(whole)]


def test_a_job_that_follows_learns_each_sample_once_through_twenty_kills(
    job, tmp_path, out, monkeypatch
):
    monkeypatch.chdir(job.parent)
    log, moments = Log(job), random.Random(7)
    archive = tmp_path / "archive"
    archive.mkdir()
    sizes = [moments.randrange(1, 4000) for _ in range(21 * 8)]
    steps = sum(-(-size // 100) for size in sizes)
    settings = [*Log.SETTINGS, *SETTINGS[3:], "model.top=[256, 128]", f"train.max_steps={steps}"]

    def delete_covered():
        for path in run(TBE, "files", out, "--covered").stdout.splitlines():
            os.unlink(path)
        return len(os.listdir(archive)) - len(os.listdir(log.folder))

    def feed(first):
        """Writes eight files, each in two parts."""
        for number in range(first, first + 8):
            text = log.text(number * 5, sizes[number])
            (archive / f"{number}.csv").write_text(text)
            with (log.folder / f"{number}.csv").open("w") as file:
                file.write(text[: (cut := moments.randrange(len(text)))])
                file.flush()
                time.sleep(moments.uniform(0, 0.01))
                file.write(text[cut:])

    log.folder.mkdir()
    in_a_save = in_a_file = 0
    with running(launching(job, out, *settings, flags=["--max-restarts", 20]), out) as live:
        for kill in range(20):
            victim = moments.choice(await_ranks(live, kill, starting=kill % 5 == 4))
            if kill == 10:  # On a busy machine, the job must not fall ever further behind.
                wait_for(lambda: delete_covered() > 50)
            left = temporaries(out)
            feed(8 * kill)
            deleted = delete_covered()
            if kill % 5 in (1, 3):
                wait_for(lambda left=left: temporaries(out) - left)
            elif kill % 5 != 4:
                time.sleep(moments.uniform(0.1, 0.5))
            end(victim, out, kill)
            in_a_save += bool(temporaries(out) - left)
            in_a_file += "\ntaken" in run(TBE, "files", out).stdout
        feed(8 * 20)
        live.ends()
        assert not live.leftovers()
    print(in_a_save, "kills were during a save,", in_a_file, "in a file;", deleted, "were deleted")
    assert in_a_save >= 2
    assert in_a_file >= 10
    assert not events(out, "damage") + events(out, "bad_file") + events(out, "lost_file")
    listed = [line.split()[:2] for line in run(TBE, "files", out).stdout.splitlines()[1:]]
    assert listed == [["covered", str(size)] for size in sizes]

    shutil.rmtree(log.folder)
    archive.rename(log.folder)
    run(*launching(job, whole := tmp_path / "whole", *settings))
    assert exported(out) == exported(whole)
    assert summary(out)["samples"] == sum(sizes)
    # A checkpoint keeps seven digits of the running sums.
    assert eval_figures(out) == pytest.approx(eval_figures(whole), rel=1e-6)
