"""Lets the sides of a comparison take turns, so that a noisy machine treats them alike."""

import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from recording import Recording

# The pause is long enough for the other side's threads to stop spinning.
PAUSE_SECONDS = 0.25


class Replay(ABC):
    """Takes the steps of a recording. Each turn goes on where the one before has stopped."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self._taken = 0

    @abstractmethod
    def take_step(self, step: int) -> None: ...

    def before_step(self) -> None:  # noqa: B027
        """It is not timed."""

    def step_ms(self, warmup: int = 2, steps: int = 8) -> float:
        """Takes one turn, and returns its median step in milliseconds."""
        seconds = []
        for _ in range(warmup + steps):
            self.before_step()
            start = time.perf_counter()
            self.take_step(self._taken % len(self.recording.indices))
            seconds.append(time.perf_counter() - start)
            self._taken += 1
        return 1e3 * statistics.median(seconds[warmup:])


@dataclass(frozen=True)
class Turns:
    by_side: dict[str, list[float]]

    def medians(self) -> dict[str, float]:
        return {side: statistics.median(each) for side, each in self.by_side.items()}

    def ratios(self, above: str, below: str) -> list[float]:
        """Returns a ratio for each round, so that it compares neighbouring turns."""
        return [a / b for a, b in zip(self.by_side[above], self.by_side[below], strict=True)]


def take_turns(sides: Mapping[str, Callable[[], float]], rounds: int) -> Turns:
    by_side: dict[str, list[float]] = {side: [] for side in sides}
    for _ in range(rounds):
        for side, measure in sides.items():
            time.sleep(PAUSE_SECONDS)
            by_side[side].append(measure())
    return Turns(by_side)
