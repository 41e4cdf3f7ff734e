"""A figure of the suite: a ratio, and the target that it is held against."""

import math
import statistics
from dataclasses import dataclass, field

from turns import Turns


@dataclass(frozen=True)
class Figure:
    comparison: str
    case: str
    #: There is one ratio for each turn.
    ratios: list[float]
    at_least: float | None = None
    at_most: float | None = None
    threads: int = 1
    #: The measurements behind the ratio, such as each side's milliseconds.
    measured: dict[str, float] = field(default_factory=dict)

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)

    @property
    def met(self) -> bool:
        return (self.at_least or 0) <= self.ratio <= (self.at_most or math.inf)

    def __str__(self) -> str:
        bounds = ((">=", self.at_least), ("<=", self.at_most))
        target = " ".join(f"{sign}{bound:.3g}" for sign, bound in bounds if bound)
        sides = ", ".join(f"{side} {value:.4g}" for side, value in self.measured.items())
        return (
            f"{self.comparison:<36} {self.case:<22}{self.threads}t {self.ratio:>6.2f} "
            f"({min(self.ratios):.2f}-{max(self.ratios):.2f}) {target}"
            f"{'' if self.met else ' MISSED'}  {sides}"
        )


def ratio_of(
    turns: Turns,
    above: str,
    below: str,
    case: str,
    threads: int = 1,
    *,
    topic: str = "",
    at_least: float | None = None,
    at_most: float | None = None,
) -> Figure:
    comparison = f"{topic}{': ' if topic else ''}{above} / {below}"
    medians = {side: turns.medians()[side] for side in (above, below)}
    return Figure(comparison, case, turns.ratios(above, below), at_least, at_most, threads, medians)
