"""Two machines with Debian's Slurm and OpenSSH, which nothing outside them can reach.

Each is one of `two_hosts`, with a name, processes and mounts of its own. The unpacked packages lie
over its /usr, so nothing is installed here. All of its processes end with its first one.
"""

import os
import shlex
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from live import wait_for
from programs import BUILD, ROOT, run
from two_hosts import FIRST, SECOND, two_hosts

PACKAGES = ROOT / "build/cluster-tools"
ADDRESSES = {"first": FIRST, "second": SECOND}

BOOT = """
set -e
hostname {name}
mount -t overlay overlay -o lowerdir={folder}/usr:{packages}/usr:/usr /usr
mount -t overlay overlay -o lowerdir={folder}/etc:/etc /etc
mount -t tmpfs none /run
mount -t tmpfs none /dev/shm
mkdir /run/sshd /run/slurmd
echo up
while :; do sleep 1; done
"""
SLURM = """
ClusterName=test
SlurmctldHost=first
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
StateSaveLocation=/run/slurmctld
SlurmdSpoolDir=/run/slurmd
TmpFS=/run
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
MailProg=/bin/true
ReturnToService=2
GresTypes=gpu
NodeName=first,second Gres=gpu:2 CPUs={cores}
PartitionName=all Nodes=ALL Default=YES
"""
SSH = """
IdentityFile {keys}/user
UserKnownHostsFile {keys}/known_hosts
StrictHostKeyChecking yes
BatchMode yes
ConnectTimeout 5
"""
SSHD = """
HostKey {keys}/host
AuthorizedKeysFile {keys}/user.pub
StrictModes no
UsePAM no
PasswordAuthentication no
KbdInteractiveAuthentication no
"""
#: The machines start with an empty environment, and other kernels of OpenBLAS round differently.
SAME_BLAS = ["env", "--unset=OPENBLAS_CORETYPE", "--unset=OPENBLAS_L2_SIZE"]


def _write_settings(folder):
    for key in ("host", "user"):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
    (folder / "known_hosts").write_text("* " + (folder / "host.pub").read_text())
    (folder / "home").mkdir()
    # Installing Slurm would make these links, and its servers know themselves by these names.
    (folder / "usr/sbin").mkdir(parents=True)
    for server in ("slurmctld", "slurmd", "slurmstepd"):
        (folder / "usr/sbin" / server).symlink_to(f"{server}-wlm")
    files = {
        "hosts": "127.0.0.1 localhost\n" + "".join(f"{a} {n}\n" for n, a in ADDRESSES.items()),
        "passwd": f"root:x:0:0::{folder}/home:/bin/bash\nsshd:*:99:99::/run/sshd:/bin/false\n",
        "shadow": "root:*:::::::\n",
        "slurm/slurm.conf": SLURM.format(cores=os.cpu_count()),
        # No plugin here uses control groups, but slurmd would look for them unless told the kind.
        "slurm/cgroup.conf": "CgroupPlugin=cgroup/v1\n",
        # Slurm only counts these, and names them in CUDA_VISIBLE_DEVICES.
        "slurm/gres.conf": "Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n",
        "ssh/ssh_config": SSH.format(keys=folder),
        "ssh/sshd_config": SSHD.format(keys=folder),
    }
    for name, text in files.items():
        (folder / "etc" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "etc" / name).write_text(text)


class Machine:
    def __init__(self, name, namespace, folder, stack):
        self.name, self.folder, self.stack = name, folder, stack
        boot = BOOT.format(
            name=name, packages=shlex.quote(str(PACKAGES)), folder=shlex.quote(str(folder))
        )
        unshare = ["unshare", "--uts", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        command = ["ip", "netns", "exec", namespace, *unshare, "bash", "-c", boot]
        holder = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(holder.kill)
        assert holder.stdout.readline() == "up\n"
        first_process = Path(f"/proc/{holder.pid}/task/{holder.pid}/children").read_text().strip()
        #: Goes before a command that is to run on it. That gets no variables but these.
        self.inside = ["nsenter", "--target", first_process, "--net", "--uts", "--mount", "--pid"]
        self.inside += ["env", "-i", f"--chdir={folder}", f"PATH={BUILD}/bin:/usr/sbin:/usr/bin"]
        self.inside += [f"HOME={folder}/home", "ASAN_OPTIONS=detect_leaks=0"]

    def run(self, *command, status=0):
        return run(*self.inside, *command, status=status)

    def start(self, name, *command):
        """In the background, with its output in a log of that name."""
        with (self.folder / f"{self.name}-{name}.log").open("w") as log:
            words = list(map(str, [*self.inside, *command]))
            process = subprocess.Popen(words, stdout=log, stderr=log)
        self.stack.callback(process.poll)
        return process


@contextmanager
def cluster(folder):
    """Gives the two machines, with no server running yet."""
    assert PACKAGES.exists(), "`make test-cluster` unpacks Slurm and OpenSSH"
    with two_hosts(folder) as hosts, ExitStack() as stack:
        if hosts is None:
            pytest.skip("network namespaces need iproute2 and the right to make them")
        _write_settings(folder)
        names = zip(ADDRESSES, hosts.names, strict=True)
        yield [Machine(name, namespace, folder, stack) for name, namespace in names]


def start_sshd(machines):
    for machine in machines:
        machine.start("sshd", "/usr/sbin/sshd", "-D", "-e")
        log = machine.folder / f"{machine.name}-sshd.log"
        wait_for(lambda log=log: "Server listening" in log.read_text(), 30)


def start_slurm(machines):
    machines[0].start("slurmctld", "slurmctld", "-D")
    for machine in machines:
        machine.start("slurmd", "slurmd", "-D")
    states = ["sinfo", "--noheader", "--Node", "--format=%t"]
    wait_for(lambda: machines[0].run(*states).stdout.split() == ["idle", "idle"], 60)
