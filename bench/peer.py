"""An implementation of the tables under PyTorch, taking the steps of a recording."""

import sys
from abc import abstractmethod

import numpy as np
import torch
from numpy.typing import NDArray

from recording import Recording
from turns import Replay

TOLERANCE = 1e-4
# Implementations differ in how they round to fp16.
ROUGH_TOLERANCE = 5e-2


class Peer(Replay):
    """It runs on the kind of device that the recording did."""

    def __init__(self, recording: Recording) -> None:
        super().__init__(recording)
        self.device = torch.device(recording.settings["backend"])
        self.indices = torch.tensor(recording.indices, device=self.device)
        self.offsets = torch.tensor(recording.offsets, device=self.device)
        self.gradient = torch.tensor(recording.gradient, device=self.device)

    @abstractmethod
    def look_up(self, step: int) -> torch.Tensor:
        """Returns the output of that step's batch, with a row for each sample."""

    def take_step(self, step: int) -> None:
        self.look_up(step).backward(self.gradient)

    def change(self, steps: int) -> NDArray[np.float32]:
        """Takes the first `steps` steps, and returns the change in the first batch's output."""
        before = self.look_up(0).detach()
        for step in range(steps):
            self.take_step(step)
        return np.asarray((self.look_up(0).detach() - before).cpu())

    def check_against(self, change: NDArray[np.float32], steps: int) -> float:
        """Returns the difference, as a share of the largest change, or exits if it is too large.

        Two sides start from different weights, but with a fixed gradient and no decay both must
        change them by the same amount.
        """
        settings = self.recording.settings
        difference = float(np.abs(self.change(steps) - change).max() / np.abs(change).max())
        if not difference <= (TOLERANCE if settings["precision"] == "fp32" else ROUGH_TOLERANCE):
            sys.exit(f"{settings['shape']}: the updates differ by {difference:.1e} of the largest")
        return difference
