"""A job with all of its threads busy, for ThreadSanitizer: readers, heartbeats, commands, servers.

It has one rank, since Open MPI is not built for the sanitizer.
"""

import gzip
import re

import pytest

from live import ENDLESS, launching, running, saved_steps, wait_for
from programs import TBE, run, training
from scraping import free_ports, get


@pytest.mark.parametrize(("launched", "form"), [(False, "gzip"), (False, "shards"), (True, "text")])
def test_a_job_that_is_steered_and_scraped_has_no_race(job, out, launched, form):
    port = free_ports()
    settings = [
        *ENDLESS,
        "runtime.threads=2",
        "train.eval_every_steps=50",
        "checkpoint.every_steps=40",
        f"monitoring.port={port}",
    ]
    if form == "gzip":
        text = job.with_name("clicks.csv").read_bytes()
        job.with_name("clicks.csv").write_bytes(gzip.compress(text))
    if form == "shards":
        run(TBE, "convert", "--config", job, "--out", job.with_name("shards"))
        settings += [f'data.train=["{job.with_name("shards")}"]', "train.shuffle=true"]
    command = launching(job, out, *settings, ranks=1) if launched else training(job, out, *settings)
    with running(command, out) as live:
        live.hold(lambda now: now["step"] > 0)
        live.tbe("resume")
        live.tbe("set", "optimizer.learning_rate=0.01")
        live.tbe("checkpoint")
        addresses = [
            f"http://127.0.0.1:{port}/metrics",
            *re.findall(r"http://\S+/$", live.log.read_text(), re.M),
        ]
        # Past the end of an epoch.
        wait_for(lambda: all(map(get, addresses)) and live.status()["step"] > 300)
        live.tbe("stop")
        printed = live.ends()
    logs = "".join(file.read_text() for file in out.glob("logs/*"))
    assert "ThreadSanitizer" not in printed + logs
    assert saved_steps(out)[-1] > 300
