"""Times tbe and a peer in turn on the same batches, after checking that they compute the same.

Flags that are not listed here, such as --dim or --bag, go to `tbe-worker bench`.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from peer import Peer
from recording import Recording, record_tbe, run_tbe

OPTIMIZERS = ["rowwise_adagrad", "sgd", "adagrad"]
SHAPES = ["uniform", "skewed", "kaggle", "mlperf"]
TOLERANCE = 1e-4
# Long enough for the other side's threads to stop spinning.
PAUSE_SECONDS = 0.5


def make_peer(name: str, recording: Recording) -> Peer:
    """Imports only the one that is asked for, since the other may not be installed."""
    if name == "torch":
        from torch_peer import EmbeddingBag

        return EmbeddingBag(recording)
    from fbgemm_peer import Fbgemm

    return Fbgemm(recording)


def compare(args: argparse.Namespace, flags: list[str]) -> list[float]:
    """Prints a line for each thread count, and returns their ratios."""
    with tempfile.TemporaryDirectory() as folder:
        recording = record_tbe(args.worker, flags, Path(folder))
    shape = recording.settings["shape"]
    if recording.settings["dim"] is None or recording.settings["precision"] != "fp32":
        sys.exit("the peers are compared on float32 tables of one dim")
    peer = make_peer(args.peer, recording)
    disagreement = peer.disagreement()
    if not disagreement <= TOLERANCE:
        sys.exit(f"{shape}: the updates differ by {disagreement:.1e} of the largest")
    if args.parity:
        print(f"{shape}: the updates agree within {disagreement:.0e} of the largest", flush=True)
        return []

    medians = []
    for threads in args.threads:
        ours, theirs = [], []
        for _ in range(args.rounds):
            time.sleep(PAUSE_SECONDS)
            ours.append(run_tbe(args.worker, [*flags, "--threads", str(threads)])["step_ms"])
            theirs.append(peer.step_ms(threads))
        ratios = [slow / fast for slow, fast in zip(theirs, ours, strict=True)]
        medians.append(statistics.median(ratios))
        print(
            f"{shape:<9}{threads:>7}{statistics.median(ours):>9.2f}"
            f"{statistics.median(theirs):>11.2f}{medians[-1]:>7.2f}"
            f"{min(ratios):>7.2f}{max(ratios):>7.2f}{disagreement:>12.0e}",
            flush=True,
        )
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--worker", type=Path, default=Path("build/bin/tbe-worker"))
    parser.add_argument("--peer", choices=["fbgemm", "torch"], default="fbgemm")
    parser.add_argument("--backend", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--shape", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--optimizer", choices=OPTIMIZERS, default="rowwise_adagrad")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5, help="turns that each side gets")
    parser.add_argument("--parity", action="store_true", help="compare the results, not the times")
    args, rest = parser.parse_known_args()
    if args.peer == "fbgemm" and args.backend == "cuda":
        parser.error("FBGEMM is compared on the CPU only")
    rest += ["--backend", args.backend]

    if not args.parity:
        print("shape    threads   tbe ms    peer ms  ratio  least   most  difference")
    by_shape = [
        compare(args, ["--shape", shape, "--optimizer", args.optimizer, *rest])
        for shape in args.shape
    ]
    for threads, ratios in zip(args.threads, zip(*by_shape, strict=True), strict=False):
        print(f"geometric mean at {threads} thread(s): {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
