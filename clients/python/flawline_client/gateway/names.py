"""Reading the part's number from the name of its scan."""

import re

from flawline.errors import FlawlineError

_PLACE = "{part}"
_NUMBER = r"(?<![0-9])([0-9]+)(?![0-9])"


class NamePattern:
    """A file's name with `{part}` for the number and `*` for anything, such as `cam1_{part}_*.bmp`."""

    def __init__(self, pattern: str) -> None:
        if pattern.count(_PLACE) != 1 or "/" in pattern:
            raise FlawlineError(f"expected a file name with {_PLACE} once, such as cam1_{_PLACE}.bmp, got {pattern!r}")
        expression = re.escape(pattern).replace(re.escape(_PLACE), _NUMBER)
        self._readings = [re.compile(expression.replace(r"\*", star), re.IGNORECASE) for star in (".*", ".*?")]

    def number_in(self, name: str) -> int | None:
        """None if the name does not fit, or fits with more than one number."""
        numbers = {int(match[1]) for reading in self._readings if (match := reading.fullmatch(name))}
        return numbers.pop() if len(numbers) == 1 else None
