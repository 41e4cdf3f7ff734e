"""Times tbe's Shampoo beside pytorch-optimizer's ScalableShampoo, on the same matrices."""

import argparse
import json
import os
import statistics
import subprocess
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

# Importing this from recording.py would load NumPy, and start a BLAS before its kernels are chosen.
BUILD = Path(os.environ.get("TBE_BUILD", Path(__file__).resolve().parents[1] / "build"))
WORKER = BUILD / "bin/tbe-worker"
#: OpenBLAS and PyTorch's MKL would otherwise each choose for itself, and not always alike.
KERNELS = {"avx2": ("Haswell", "AVX2"), "avx512": ("SkylakeX", "AVX512")}
NEVER = 10**9


def time_tbe(threads: int, steps: int) -> dict[str, Any]:
    flags = ["--stage", "optimizer", "--optimizer", "shampoo", "--backend", "cpu", "--json"]
    command = [str(WORKER), "bench", *flags, "--threads", str(threads), "--steps", str(steps)]
    return dict(json.loads(subprocess.check_output(command)))


def time_peer(like: dict[str, Any], steps: int) -> dict[str, float]:
    import torch
    from pytorch_optimizer import ScalableShampoo

    torch.set_num_threads(like["threads"])
    torch.manual_seed(0)
    parameters = [torch.randn(shape).squeeze(0).requires_grad_() for shape in like["shapes"]]
    for each in parameters:
        each.grad = torch.randn_like(each)
    optimizer = ScalableShampoo(
        parameters,
        block_size=like["max_preconditioner_dim"],
        shape_interpretation=False,
        graft_type=3,  # RMSprop, the nearest that it has to Adam
        nesterov=False,
        start_preconditioning_step=1,
        use_svd=True,
    )

    def step_ms(roots_every: int) -> float:
        optimizer.preconditioning_compute_steps = roots_every
        start = time.perf_counter()
        optimizer.step()
        return 1e3 * (time.perf_counter() - start)

    for _ in range(3):
        step_ms(NEVER)
    return {
        "root_step_ms": step_ms(1),
        "step_ms": statistics.median(step_ms(NEVER) for _ in range(steps)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", choices=KERNELS, default="avx2")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=7)
    options = parser.parse_args()
    # MKL reads this when PyTorch is imported.
    openblas, mkl = KERNELS[options.kernels]
    os.environ.update(OPENBLAS_CORETYPE=openblas, MKL_ENABLE_INSTRUCTIONS=mkl)
    print(f"pytorch-optimizer {version('pytorch-optimizer')}, torch {version('torch')}")
    print(f"{'threads':<9}{'ms':<14}{'tbe':>8}{'peer':>8}{'ratio':>7}  range")
    for threads in options.threads:
        turns = []
        for _ in range(options.rounds):
            ours = time_tbe(threads, options.steps)
            turns.append((ours, time_peer(ours, options.steps)))
            time.sleep(0.5)  # The peer's threads spin for a while.
        for key in ("step_ms", "root_step_ms"):
            ratios = sorted(theirs[key] / ours[key] for ours, theirs in turns)
            medians = (statistics.median(turn[side][key] for turn in turns) for side in (0, 1))
            print(
                f"{threads:<9}{key.removesuffix('_ms'):<14}"
                + "".join(f"{each:>8.0f}" for each in medians)
                + f"{statistics.median(ratios):>7.2f}  {ratios[0]:.2f}-{ratios[-1]:.2f}"
            )


if __name__ == "__main__":
    main()
