"""What the options of segmenters, classifiers and generators check alike."""

from collections.abc import Mapping

from flawline.errors import FlawlineError


def check_positive(options: Mapping[str, float | None]) -> None:
    for name, value in options.items():
        if value is not None and not 0 < value < float("inf"):
            raise FlawlineError(f"--{name} must be above zero, got {value}")
