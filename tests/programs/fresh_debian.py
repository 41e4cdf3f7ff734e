"""A root folder with a minimal Debian that has Python, and none of our packages."""

import os
import platform
import shlex

import pytest

from programs import run


def make_root(root):
    if os.geteuid() != 0:
        pytest.skip("a root of its own takes root")
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    run("debootstrap", "--variant=minbase", "--include=python3-venv", release, root, seconds=900)
    assert not list(root.glob("usr/lib/*/libmpi*"))


def entering(root, site=None):
    """Goes before a command that is to run there, with the Python packages of `site`."""
    shared = f"mkdir -p site && mount --bind -o ro {shlex.quote(str(site))} site &&" if site else ""
    script = f"""
        cd {shlex.quote(str(root))} && mount -t proc proc proc && {shared}
        mount --rbind /dev dev && mount --rbind /sys sys && exec chroot . "$@"
    """
    environment = ["env", "-i", "PATH=/venv/bin:/usr/bin:/usr/sbin", "PYTHONPATH=/site"]
    return ["unshare", "--mount", "sh", "-c", script, "sh", *environment]
