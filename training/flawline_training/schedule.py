"""How long a training run lasts, and on which device."""

import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import torch

Progress = Callable[[float], None]
"""Told the share of the run that is done."""


@dataclass(frozen=True)
class Schedule:
    """The run ends at whichever limit comes first. Only a limit in steps gives the same model twice."""

    seconds: float | None
    steps: int | None
    progress: Progress

    @classmethod
    def chosen(cls, minutes: float | None, steps: int | None, usual: Self) -> Self:
        """A user's limits take the place of both of the recipe's."""
        return cls(minutes and 60 * minutes, steps, usual.progress) if minutes or steps else usual

    def shares(self) -> Iterator[float]:
        """Yield once for each step, with the share done before it. There is always a first step."""
        started, step, share = time.monotonic(), 0, 0.0
        while share < 1:
            yield share
            step += 1
            by_time = (time.monotonic() - started) / self.seconds if self.seconds else 0
            share = max(by_time, step / self.steps if self.steps else 0)
            self.progress(min(share, 1))


def stages(progress: Progress, count: int) -> list[Progress]:
    """One for each of `count` equal parts of a run."""

    def report(stage: int, share: float) -> None:
        progress((stage + share) / count)

    return [functools.partial(report, stage) for stage in range(count)]


def training_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def fast_precision(device: torch.device) -> torch.autocast:
    """bf16 where the hardware has it. Emulated, it is slower than FP32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.autocast(device.type, torch.bfloat16, enabled=native)
