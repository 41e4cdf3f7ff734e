"""Times `tbe-worker bench` and a peer in turn, after checking that they compute the same.

It is for one case, on either backend; suite.py has them all. Flags that are not listed here, such
as --dim or --optimizer, go to the worker.
"""

import argparse
import statistics
from functools import partial
from pathlib import Path

import torch

from peer import Peer
from recording import WORKER, Recording, record_tbe, run_tbe
from turns import take_turns

SHAPES = ["uniform", "skewed", "kaggle", "mlperf"]


def make_peer(name: str, recording: Recording) -> Peer:
    """Imports only the one that is asked for, since the other may not be installed."""
    if name == "torch":
        from torch_peer import EmbeddingBag

        return EmbeddingBag(recording)
    from fbgemm_peer import Fbgemm

    return Fbgemm(recording)


def compare(args: argparse.Namespace, flags: list[str]) -> None:
    recording = record_tbe(flags, [args.worker])
    settings = recording.settings
    peer = make_peer(args.peer, recording)
    difference = peer.check_against(recording.change, len(recording.indices))
    print(f"{settings['shape']}: the updates agree within {difference:.0e} of the largest")

    def ours(threads: int) -> float:
        return float(run_tbe([*flags, "--threads", threads], [args.worker])["step_ms"])

    for threads in [] if args.parity else args.threads:
        torch.set_num_threads(threads)
        theirs = partial(peer.step_ms, settings["warmup"], settings["steps"])
        turns = take_turns({"tbe": partial(ours, threads), "peer": theirs}, args.rounds)
        ms, ratios = turns.medians(), turns.ratios("peer", "tbe")
        print(
            f"  {threads} thread(s): {ms['tbe']:.2f} ms against {ms['peer']:.2f}, a ratio of "
            f"{statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--worker", type=Path, default=WORKER)
    parser.add_argument("--peer", choices=["fbgemm", "torch"], default="fbgemm")
    parser.add_argument("--backend", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--shape", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5, help="turns that each side gets")
    parser.add_argument("--parity", action="store_true", help="compare the results, not the times")
    args, rest = parser.parse_known_args()
    if args.peer == "fbgemm" and args.backend == "cuda":
        parser.error("FBGEMM is compared on the CPU only")
    for shape in args.shape:
        compare(args, ["--shape", shape, "--backend", args.backend, *rest])


if __name__ == "__main__":
    main()
