"""Runs a function on the ranks of a process group, by default Gloo's."""

import multiprocessing
import os
import pickle
import sys
import tempfile
import time
import traceback
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

# The ranks are forks of a server that has imported these, which takes seconds.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["pytest", "torch._dynamo", "tbe_runtime.torch", "torchrec_scripts"])


def _rank(rank, ranks, folder, function, arguments):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)

    def start_group(backend="gloo"):
        dist.init_process_group(
            backend, f"file://{folder}/store", timedelta(seconds=100), ranks, rank
        )

    try:
        if getattr(function, "starts_group_itself", False):
            arguments = start_group, *arguments
        else:
            start_group()
        (folder / str(rank)).write_bytes(pickle.dumps(function(*arguments)))
        dist.barrier()
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
        (folder / f"failed-{rank}").write_text(traceback.format_exc())
        os._exit(1)
    os._exit(0)


def on_ranks(ranks, function, *arguments, seconds=200):
    """Returns each rank's result."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        processes = [
            CONTEXT.Process(target=_rank, args=(rank, ranks, folder, function, arguments))
            for rank in range(ranks)
        ]
        for process in processes:
            process.start()
        deadline = time.monotonic() + seconds
        for process in processes:
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
        assert [process.exitcode for process in processes] == [0] * ranks, "\n".join(
            file.read_text() for file in folder.glob("failed-*")
        )
        return [pickle.loads((folder / str(rank)).read_bytes()) for rank in range(ranks)]
