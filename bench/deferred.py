"""Measures the time and memory that it costs to leave the update to the optimizer's step."""

import ctypes
import gc
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from figures import Figure, ratio_of
from one_rank import SHAPES, THREADS
from recording import Recording, record_tbe
from tbe_peer import Tbe
from turns import take_turns

WAITING = 32


class Model(torch.autograd.Function):
    """It stands for the dense layers, whose backward hands over a gradient that nobody else has."""

    @staticmethod
    def forward(ctx: Any, pooled: torch.Tensor, gradients: list[torch.Tensor]) -> torch.Tensor:
        ctx.gradients = gradients
        return pooled.new_zeros(())

    @staticmethod
    def backward(ctx: Any, _: torch.Tensor) -> tuple[torch.Tensor, None]:
        return ctx.gradients.pop(), None


class Loop(Tbe):
    """Unless it is `in_a_model`, it passes a gradient that it keeps, which has to be copied."""

    def __init__(self, recording: Recording, threads: int, update: str) -> None:
        super().__init__(recording, threads, update=update)
        self.in_a_model = True
        self.fresh: list[torch.Tensor] = []

    def before_step(self) -> None:
        if self.in_a_model:
            self.fresh = [self.gradient.clone()]

    def backward(self, step: int) -> None:
        if self.in_a_model:
            Model.apply(self.look_up(step), self.fresh).backward()
        else:
            self.look_up(step).backward(self.gradient)

    def take_step(self, step: int) -> None:
        self.backward(step)
        self.module.optimizer.step()


def resident_bytes(key: str) -> int:
    found = re.search(rf"{key}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return 1024 * int(found[1])


def memory_of_waiting(loop: Loop, shape: str) -> Figure:
    """Measures the peak memory of many backward passes and their step, divided by the passes."""
    loop.in_a_model = True
    ctypes.CDLL(None).malloc_trim(0)  # or free memory that is still resident would hide the growth
    Path("/proc/self/clear_refs").write_text("5")
    before = resident_bytes("VmRSS")
    for step in range(WAITING):
        loop.before_step()
        loop.backward(step % len(loop.indices))
    loop.module.optimizer.step()
    held = (resident_bytes("VmHWM") - before) / WAITING
    # A lookup keeps its ids and offsets, in 4 bytes each.
    batch = loop.gradient.nbytes + 4 * (loop.indices.shape[1] + loop.offsets.shape[1])
    measured = {"held MB": held / 1e6, "gradient MB": loop.gradient.nbytes / 1e6}
    return Figure("held / gradient and ids", shape, [held / batch], None, 1.05, 1, measured)


def deferred(rounds: int) -> Iterator[Figure]:
    for shape, sizes in SHAPES.items():
        flags = [*sizes, "--optimizer", "rowwise_adagrad", "--backend", "cpu", "--warmup", 0]
        recording = record_tbe([*flags, "--steps", 10 * rounds])
        for threads in THREADS:
            torch.set_num_threads(threads)
            loops = {mode: Loop(recording, threads, mode) for mode in ("step", "backward")}
            for topic, in_a_model in (("in a model", True), ("the caller's gradient", False)):
                for loop in loops.values():
                    loop.in_a_model = in_a_model
                turns = take_turns({mode: loop.step_ms for mode, loop in loops.items()}, rounds)
                yield ratio_of(turns, "step", "backward", shape, threads, topic=topic, at_most=1.05)
            if threads == 1:
                yield memory_of_waiting(loops["step"], shape)
            del loops, loop
            gc.collect()
