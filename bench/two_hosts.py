"""Two hosts on one machine: network namespaces with a cable between them. It needs root."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

FIRST, SECOND = "10.77.0.1", "10.77.0.2"


def _call(line: str) -> None:
    subprocess.run(line.split(), check=True, timeout=60)


class Hosts:
    def __init__(self, folder: Path) -> None:
        self.names = [f"tbe-{os.getpid()}-{letter}" for letter in "ab"]
        #: This prefix runs a command on the first host. Open MPI needs each host to have a name.
        self.inside = ["ip", "netns", "exec", self.names[0], "unshare", "--uts"]
        self.inside += ["sh", "-c", 'hostname first; exec "$@"', "sh"]
        agent = folder / "agent"
        # Like ssh, it brings no variables along, but for one by which tests know their processes.
        bare = 'env -i PATH="$PATH" ${TMPDIR:+"TMPDIR=$TMPDIR"}'
        enter = f"ip netns exec {self.names[1]} unshare --uts {bare}"
        agent.write_text(f'#!/bin/sh\nshift\nexec {enter} sh -c "hostname second; $*"\n')
        agent.chmod(0o755)
        #: These flags let mpirun reach the second host.
        self.flags = ["--mca", "plm_rsh_agent", str(agent)]

    def connect(self) -> None:
        first, second = self.names
        _call(f"ip netns add {second}")
        _call(f"ip link add cable netns {first} type veth peer cable netns {second}")
        for name, address in zip(self.names, (FIRST, SECOND), strict=True):
            _call(f"ip -n {name} address add {address}/24 dev cable")
            _call(f"ip -n {name} link set lo up")
            _call(f"ip -n {name} link set cable up")

    def limit(self, bytes_per_second: int) -> None:
        """Limits the cable's rate in each direction."""
        for name in self.names:
            bucket = f"rate {bytes_per_second}bps burst 128kb latency 100ms"
            _call(f"tc -n {name} qdisc replace dev cable root tbf {bucket}")

    def carried(self) -> int:
        """Returns the bytes that have crossed the cable so far, in both directions."""
        command = ["ip", "-n", self.names[0], "-json", "-statistics", "link", "show", "cable"]
        counts = json.loads(subprocess.check_output(command, timeout=60))[0]["stats64"]
        return int(counts["rx"]["bytes"] + counts["tx"]["bytes"])

    def cut(self) -> None:
        _call(f"ip -n {self.names[1]} address flush dev cable")


@contextmanager
def two_hosts(folder: Path) -> Iterator[Hosts | None]:
    """Yields None without iproute2, or without the right to make namespaces."""
    hosts = Hosts(folder)
    add = ["ip", "netns", "add", hosts.names[0]]
    if not shutil.which("ip") or subprocess.run(add, capture_output=True).returncode:
        yield None
        return
    try:
        hosts.connect()
        yield hosts
    finally:
        for name in hosts.names:
            subprocess.run(["ip", "netns", "delete", name])
