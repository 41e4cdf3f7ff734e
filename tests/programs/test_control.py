"""Commands, signals and the watchdog, on live jobs with and without the launcher."""

import json
import os
import re
import shutil
import signal
import socket
import stat
from contextlib import ExitStack
from pathlib import Path

import pytest

from live import (
    ENDLESS,
    LONG,
    checkpoints,
    events,
    exported,
    launching,
    processes_with,
    running,
    saved_steps,
    wait_for,
)
from programs import TBE, errors, history, on_ranks, run, summary, train, training, with_odd_rank


def plain(job, out, *settings, ranks=2):
    return on_ranks(ranks) + training(job, out, *settings)


@pytest.mark.parametrize("start", [plain, launching])
def test_every_command_acts_on_all_ranks_at_one_step(job, out, start):
    with running(start(job, out, *ENDLESS, "runtime.timeout_seconds=3"), out) as live:
        step = live.hold(lambda now: now["step"] > 0)["step"]
        # For longer than the timeout.
        with pytest.raises(AssertionError, match="never"):
            wait_for(lambda: live.status()["state"] != "paused", seconds=4)
        ranks = live.status()["ranks"]
        assert [(each["step"], each["phase"]) for each in ranks] == [(step, "paused")] * 2
        assert re.search(rf"1  \S+ +{ranks[1]['pid']} +{step} .* paused", live.tbe("status").stdout)

        assert f"saved step {step}" in live.tbe("checkpoint").stdout
        assert saved_steps(out) == [step]
        assert f"after step {step}" in live.tbe("set", "optimizer.learning_rate=0.01").stdout
        assert live.status()["changes"] == {"optimizer.learning_rate": 0.01}
        assert "another job is running" in train(job, out, ranks=2, status=2).stderr
        assert "another job is running" in run(*launching(job, out), status=2).stderr

        live.tbe("resume")
        wait_for(lambda: history(out) and history(out)[-1]["step"] > step + 1)
        assert history(out)[-1]["learning_rate"] == pytest.approx(0.01, rel=1e-2)
        stopped = int(re.search(r"stopped at step (\d+)", live.tbe("stop").stdout)[1])
        assert live.status()["state"] == "stopped"
        live.ends()
        assert not live.leftovers()
    assert saved_steps(out) == [step, stopped]
    assert [event["step"] for event in events(out, "set")] == [step]
    assert "no job is running" in run(TBE, "pause", out, status=1).stderr


def test_a_change_is_validated_and_is_made_again_at_its_step_after_a_restart(job, tmp_path, out):
    changes = [
        "optimizer.learning_rate=0.2",
        "tables.item.max_norm=0.1",
        "dense_optimizer.beta1=0.5",
    ]
    with running(plain(job, out, *LONG, "checkpoint.keep=99"), out) as live:
        step = live.hold_past_a_checkpoint()["step"]
        for change, cause in [
            ("optimizer.learning_rte=1", 'did you mean "learning_rate"'),
            ("optimizer.learning_rate=-1", "must be at least 0"),
            ("optimizer.learning_rate=nan", "must be a number"),
            ("optimizer.learning_rate=fast", "must be a number"),
            ("optimizer.learning_rate=1000", "must be below 1"),
            ("optimizer.beta1=0.5", "has no effect"),
            ("tables.items.eps=1", 'did you mean "item"'),
            ("train.batch_size=8", "cannot change"),
        ]:
            assert cause in live.tbe("set", "optimizer.eps=1", change, status=2).stderr
        assert live.status()["changes"] == {}
        live.tbe("set", *changes)
        live.tbe("resume")
        live.ends()
    tables, scores = exported(out), summary(out)["eval"]
    train(job, tmp_path / "unchanged", *LONG, ranks=2)
    assert tables != exported(tmp_path / "unchanged")

    for checkpoint, saved in zip(checkpoints(out), saved_steps(out), strict=True):
        if saved > step:
            shutil.rmtree(checkpoint)
    assert f"learning_rate = 0.2 after step {step}" in train(job, out, *LONG, ranks=2).stdout
    assert (exported(out), summary(out)["eval"]) == (tables, scores)

    done = train(
        job,
        out,
        *LONG,
        "train.epochs=17",
        "optimizer.learning_rate=0.03",
        "optimizer.schedule=constant",
    )
    assert "optimizer.learning_rate = 0.2, which was set at step" in done.stderr
    assert history(out)[-1]["learning_rate"] == 0.03


def test_only_the_token_opens_the_door_and_no_client_disturbs_the_job(job, out):
    with running(plain(job, out, *ENDLESS), out) as live, ExitStack() as stack:
        live.hold()
        live.tbe("resume")
        file = out / "control.json"
        contact = json.loads(file.read_text())
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        assert contact["listens_on"] == "127.0.0.1"
        assert f" 0100007F:{contact['port']:04X} " in Path("/proc/net/tcp").read_text()
        for pid in processes_with(live.scratch):
            assert contact["token"] not in Path(f"/proc/{pid}/cmdline").read_text()

        def connect(request=b""):
            client = stack.enter_context(
                socket.create_connection(("127.0.0.1", contact["port"]), 60)
            )
            client.sendall(request)
            return client

        def reply(client):
            try:
                return client.recv(1000)
            except ConnectionResetError:
                return b""

        stop = {"order": {"id": 0, "command": "stop", "arguments": []}}
        beat = {"join": 1, "job": contact["job"], "exit": {"status": 1}}
        for request in (stop, stop | {"token": ""}, stop | {"token": contact["token"][:-1]}, beat):
            assert b"token is missing or wrong" in reply(
                connect(json.dumps(request).encode() + b"\n")
            )
        for garbled in (
            b"GET / HTTP/1.1\r\n\r\n",
            b"\xff\x00\n",
            b"[" * 60000 + b"\n",
            b"x" * 70000,
        ):
            assert reply(connect(garbled)) == b""
        slow = [connect(b'{"token": "') for _ in range(200)]
        step = live.status()["step"]
        assert reply(slow[-1]) == b""
        assert live.status()["step"] > step

        file.write_text(json.dumps(contact | {"token": "0" * 32}))
        for command in (
            ["status"],
            ["checkpoint"],
            ["pause"],
            ["resume"],
            ["stop"],
            ["set", "optimizer.eps=1"],
        ):
            assert "refused" in live.tbe(*command, status=1).stderr
        file.write_text(json.dumps(contact))
        assert (live.status()["state"], checkpoints(out)) == ("running", [])
        live.tbe("stop")
        live.ends()


@pytest.mark.parametrize("last", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_one_rank_saves_all_and_the_run_resumes(job, tmp_path, out, last):
    settings = [*LONG, "checkpoint.every_steps=0"]
    with running(plain(job, out, *settings), out) as live:
        status = live.hold(lambda now: now["step"] > 0)
        live.process.send_signal(signal.SIGUSR1)
        wait_for(lambda: checkpoints(out))
        assert saved_steps(out)[0] == status["step"]
        live.tbe("resume")
        os.kill(status["ranks"][1]["pid"], last)
        printed = live.ends()
        assert f"stopped at step {saved_steps(out)[-1]}" in printed
    assert not (out / "summary.json").exists()
    train(job, out, *settings, ranks=2)
    train(job, tmp_path / "whole", *settings, ranks=2)
    assert exported(out) == exported(tmp_path / "whole")


def stall_the_reader(data, pid):
    data.unlink()
    os.mkfifo(data)


@pytest.mark.parametrize(
    ("rank", "fault", "says"),
    [
        (2, stall_the_reader, r"is late at step \d+, while reading"),
        (2, lambda data, pid: os.kill(pid, signal.SIGSTOP), r"fell silent at step \d+, while \w+"),
        (2, lambda data, pid: os.kill(pid, signal.SIGKILL), r"died at step \d+, while \w+"),
        (0, lambda data, pid: os.kill(pid, signal.SIGSTOP), r"fell silent at step \d+, while \w+"),
    ],
    ids=["reader", "frozen", "killed", "first-frozen"],
)
def test_the_rank_at_fault_is_named_and_not_those_that_wait_for_it(job, out, rank, fault, says):
    data = shutil.copyfile(job.parent / "clicks.csv", job.parent / "own.csv")
    # Each rank reads one of the files.
    files = [str(shutil.copyfile(data, job.parent / name)) for name in "ab"] + [str(data)]
    settings = [*ENDLESS, "runtime.timeout_seconds=3", f"data.train={files}"]
    settings.append("train.batch_size=2000")  # That soon uses up what has been read ahead.
    with running([*on_ranks(3), *training(job, out, *settings)], out) as live:
        pid = live.hold()["ranks"][rank]["pid"]
        live.tbe("resume")
        fault(data, pid)
        assert live.process.wait(100) != 0
        [message] = errors(live.log.read_text())
        assert re.match(f"error: rank {rank} on {socket.gethostname()} {says}", message)
        assert len(re.findall(r"rank \d", message)) == 1
        wait_for(lambda: not processes_with(live.scratch), seconds=10)


def test_a_rank_that_never_joins_is_named(job, out):
    worker = training(job, out, "runtime.timeout_seconds=3")
    [message] = errors(run(*with_odd_rank(3, worker, ["sleep", 600]), status=1).stderr)
    assert message.startswith("error: rank 2 never joined the job")
