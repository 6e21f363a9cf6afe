"""A measured share, for the figures of segmenters and classifiers alike."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from scipy import stats


@dataclass(frozen=True)
class Rate:
    """With its 95 % Clopper-Pearson interval."""

    count: int
    of: int
    rate: float
    low: float
    high: float

    @classmethod
    def measure(cls, events: Iterable[bool]) -> Self | None:
        if not (flags := list(events)):
            return None
        low, high = stats.binomtest(sum(flags), len(flags)).proportion_ci()
        return cls(sum(flags), len(flags), sum(flags) / len(flags), float(low), float(high))

    def __str__(self) -> str:
        return f"{self.rate:.1%} ({self.count} of {self.of}; {self.low:.1%} to {self.high:.1%})"
