"""A job that is killed again and again. It takes minutes, and so is left to test-long."""

import json
import os
import random
import signal
import time

from live import events, exported, launching, running, wait_for
from programs import history, run, summary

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

        def temporaries():
            return set(out.glob("checkpoints/.tbe-tmp-*"))

        for kill in range(20):
            # Every fifth comes during start-up, as soon as all ranks have joined.
            states = ("running",) if kill % 5 else ("running", "starting")

            def pids(kill=kill, states=states):
                status = live.status() if (out / "control.json").exists() else {}
                found = [each["pid"] for each in status.get("ranks", [])]
                ready = status.get("restarts") == kill and status["state"] in states
                return ready and all(found) and found

            left = temporaries()
            victim = moments.choice(wait_for(pids))
            live.note_memory()
            time.sleep(moments.uniform(0, longest) * bool(kill % 5))
            if kill % 5 in (1, 3):
                wait_for(lambda left=left: temporaries() - left)
                time.sleep(moments.uniform(0, 0.01))
            os.kill(victim, signal.SIGKILL)
            wait_for(
                lambda kill=kill: (
                    (out / "events.jsonl").exists() and len(events(out, "restart")) > kill
                )
            )
            in_a_save += bool(temporaries() - left)
        live.ends()
        assert not live.leftovers()
        assert not os.listdir(live.scratch)
    print(in_a_save, "kills were during a save")
    assert in_a_save >= 2
    assert not events(out, "damage")
    assert exported(out) == exported(whole)
    assert (summary(out)["samples"], summary(out)["eval"]) == (1_200_000, summary(whole)["eval"])
    assert [line["step"] for line in history(out)] == [line["step"] for line in history(whole)]
