"""Times a whole training step of tbe beside the same model in compiled PyTorch.

usage: models.py WORKER BACKEND FLAG...
The flags are those of tbe-worker bench. All parameters take plain SGD. PyTorch's tables are one
sparse EmbeddingBag, which stays outside the compiled part.
"""

import argparse
import time

import torch

from recording import Recording, Result, record_tbe, run_tbe
from torch_model import DENSE_COLUMNS, DenseModel
from torch_peer import EmbeddingBag

WARMUP, STEPS = 10, 20


class Compiled(EmbeddingBag):
    def __init__(self, recording: Recording, settings: Result) -> None:
        super().__init__(recording)
        model = DenseModel(settings).to(self.device)
        self.dense_optimizer = torch.optim.SGD(model.parameters(), 0.01, fused=True)
        # On a CPU this only tries the script, and must need no C++ compiler.
        self.loss = torch.compile(
            model, backend="inductor" if self.device.type == "cuda" else "eager"
        )
        self.dense = 2 * torch.rand(settings["batch"], DENSE_COLUMNS, device=self.device) - 1
        self.labels = (self.dense[:, -1:] > 0).float()
        self.in_bf16 = settings["model_precision"] == "bf16"
        torch.set_float32_matmul_precision(
            "high" if settings["model_precision"] == "tf32" else "highest"
        )

    def take_step(self, step: int) -> None:
        pooled = self.look_up(step)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.in_bf16):
            loss = self.loss(self.dense, pooled, self.labels)
        torch.autograd.backward(loss)
        for optimizer in (self.optimizer, self.dense_optimizer):
            optimizer.step()
            optimizer.zero_grad()

    def mean_ms(self, steps: int) -> float:
        """The host may run ahead, as tbe's does."""
        start = time.perf_counter()
        for step in range(steps):
            self.take_step(step % len(self.indices))
        self.bags.weight[0, 0].item()
        return 1e3 * (time.perf_counter() - start) / steps


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("worker")
    parser.add_argument("backend")
    of_model = ("model", "model-precision", "top", "bottom")
    for name in of_model:
        parser.add_argument(f"--{name}", dest=name, nargs="+", default=[])
    args, flags = parser.parse_known_args()
    flags += ["--backend", args.backend, "--optimizer", "sgd"]
    model = [
        word for name in of_model if (given := vars(args)[name]) for word in (f"--{name}", *given)
    ]
    ours = run_tbe(
        [*flags, *model, "--stage", "model", "--warmup", WARMUP, "--steps", STEPS], [args.worker]
    )
    theirs = Compiled(record_tbe([*flags, "--warmup", 0, "--steps", 4], [args.worker]), ours)
    theirs.mean_ms(WARMUP)
    times = {"tbe": ours["step_ms"], "PyTorch": theirs.mean_ms(STEPS)}
    sides = (
        f"{name} {ms:.2f} ms, {1e3 * ours['batch'] / ms:,.0f} samples/s"
        for name, ms in times.items()
    )
    ratio = times["PyTorch"] / times["tbe"]
    case = f"{ours['model']} in {ours['model_precision']}"
    print(f"{case}: {'; '.join(sides)}; PyTorch / tbe = {ratio:.2f}")


if __name__ == "__main__":
    main()
