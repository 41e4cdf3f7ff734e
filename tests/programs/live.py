"""A job that runs in the background, and what tests do to it."""

import json
import os
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from programs import TBE, run

#: 4,000 short steps. What varies is the moment at which a test breaks in.
LONG = [
    "tables.*.rows=999",
    "train.batch_size=16",
    "train.epochs=16",
    "checkpoint.every_steps=200",
    "optimizer.schedule=linear",
]
#: A rank that waits for no other needs slower steps, or it may finish before a command reaches it.
LONG_ALONE = [*LONG, "model.top=[512, 256]"]
ENDLESS = [*LONG, "train.epochs=1000000", "checkpoint.every_steps=0"]


def launching(job, out, *settings, ranks=2, flags=()):
    changes = [f"--set={each}" for each in settings]
    command = [TBE, "launch", "-n", ranks, "--config", job, "--out", out, "--backoff", 0]
    return [*command, *changes, *flags]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.01)
    return result


def checkpoints(out):
    return sorted((out / "checkpoints").glob("[0-9]*"))


def saved_steps(out):
    return [int(path.name.split("-")[-1]) for path in checkpoints(out)]


def events(out, kind):
    lines = map(json.loads, (out / "events.jsonl").read_text().splitlines())
    return [event for event in lines if event["kind"] == kind]


def exported(out):
    file = out.with_name(out.name + ".safetensors")
    run(TBE, "export", out, file)
    return file.read_bytes()


def exported_keys(out):
    """The exported keys of each table, as bytes."""
    content = exported(out)
    start = 8 + int.from_bytes(content[:8], "little")
    return {
        name: content[start:][slice(*tensor["data_offsets"])]
        for name, tensor in json.loads(content[8:start]).items()
        if name.endswith(".keys")
    }


class Log:
    """A folder beside the demo's job, whose files hold some of the rows of its clicks."""

    SETTINGS = (
        "data.follow=true",
        "data.train=log",
        "tables.*.rows=9999",
        "train.batch_size=100",
        "dense_optimizer.schedule=constant",
        "data.settle_seconds=0.1",
        "checkpoint.every_seconds=0.1",
    )

    def __init__(self, job):
        self.folder = job.parent / "log"
        self.header, *self.rows = (job.parent / "clicks.csv").read_text().splitlines(keepends=True)

    def text(self, first, count):
        return self.header + "".join(self.rows[first : first + count])

    def write(self, name, first, count):
        self.folder.mkdir(exist_ok=True)
        (path := self.folder / name).write_text(self.text(first, count))
        return path

    def await_learned(self, out, samples):
        def learned():
            lines = (out / "history.jsonl").read_text() if (out / "history.jsonl").exists() else ""
            return json.loads(lines.splitlines()[-1])["samples"] if lines.endswith("\n") else 0

        wait_for(lambda: learned() >= samples)
        assert learned() == samples


def processes_with(mark):
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if mark.encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found


class Job:
    """All its processes have a temporary folder of their own, by which they can be told."""

    def __init__(self, command, out, scratch, inside):
        self.out, self.scratch, self.inside = out, scratch, inside
        self.log = out.with_name(out.name + ".log")
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, [*inside, *command])),
                stdout=log,
                stderr=log,
                env=os.environ | {"TMPDIR": scratch},
            )
        self.memory = set()

    def tbe(self, command, *arguments, status=0):
        return run(*self.inside, TBE, command, self.out, *arguments, status=status)

    def status(self):
        return json.loads(self.tbe("status", "--json").stdout)

    def hold(self, until=lambda status: True):
        """Pauses it in its first steps, and lets it creep on from there. Returns its status."""
        wait_for(lambda: (self.out / "control.json").exists() or self.process.poll() is not None)
        while True:
            self.tbe("pause")
            if until(status := self.status()):
                self.note_memory()
                return status
            self.tbe("resume")

    def hold_past_a_checkpoint(self):
        return self.hold(lambda now: now["step"] > (now["checkpoint_step"] or 10**9))

    def note_memory(self):
        for pid in processes_with(self.scratch):
            with suppress(OSError):
                lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
                self.memory |= {line.split()[5] for line in lines if " /dev/shm/" in line}

    def ends(self, status=0):
        """Returns what it printed."""
        assert self.process.wait(240) == status, self.log.read_text()
        return self.log.read_text()

    def leftovers(self):
        files = [*self.memory, self.out / "lock", self.out / "control.json"]
        return [
            *processes_with(self.scratch),
            *filter(os.path.exists, files),
            *self.out.rglob(".*"),
        ]


@contextmanager
def running(command, out, inside=()):
    with tempfile.TemporaryDirectory(prefix="tbe-test-") as scratch:
        job = Job(command, out, scratch, inside)
        try:
            yield job
        finally:
            for pid in processes_with(scratch):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            job.process.wait()
            for path in job.memory:
                Path(path).unlink(missing_ok=True)
            print(job.log.read_text())
