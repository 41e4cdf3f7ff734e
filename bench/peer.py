"""Another implementation of the tables, taking the steps of a recording."""

import statistics
import time
from abc import ABC, abstractmethod

import numpy as np
import torch

from recording import Recording


class Peer(ABC):
    """It runs on the kind of device that the recording did."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.device = torch.device(recording.settings["backend"])
        self.indices = torch.tensor(recording.indices, device=self.device)
        self.offsets = torch.tensor(recording.offsets, device=self.device)
        self.gradient = torch.tensor(recording.gradient, device=self.device)

    @abstractmethod
    def look_up(self, step: int) -> torch.Tensor:
        """The output of that step's batch, a row for each sample."""

    @abstractmethod
    def take_step(self, step: int) -> None: ...

    def step_ms(self, threads: int) -> float:
        """Takes all steps, and returns the median of those after the warm-up."""
        torch.set_num_threads(threads)
        seconds = []
        for step in range(len(self.indices)):
            start = time.perf_counter()
            self.take_step(step)
            if self.device.type == "cuda":
                torch.cuda.synchronize()
            seconds.append(time.perf_counter() - start)
        return 1e3 * statistics.median(seconds[self.recording.settings["warmup"] :])

    def disagreement(self) -> float:
        """How far its first pass over the steps is from tbe's, as a share of the largest change.

        The two start from different weights, but with a fixed gradient and no decay both must
        change them by the same amount.
        """
        before = self.look_up(0).detach()
        self.step_ms(1)
        change = (self.look_up(0).detach() - before).cpu().numpy()
        return float(np.abs(change - self.recording.change).max() / np.abs(change).max())
