"""The bounds on the parts that a server holds."""

from collections import Counter
from collections.abc import Callable

from flawline.errors import Cause, PartError

MAX_PARTS, MAX_BYTES = 64, 512 * 2**20
"""The second half of each is kept for connections that hold no part, so that a flood cannot lock a line out."""
MAX_PARTS_A_CONNECTION = 24


class Admission:
    """Used from the event loop alone."""

    def __init__(self, what: str = "parts") -> None:
        self._what = what
        self._held: Counter[str] = Counter()
        self._bytes = self.parts = 0

    def admit(self, peer: str, size: int) -> Callable[[], None]:
        """Returns the function that gives the place back."""
        held = self._held[peer]
        share = 2 if held else 1
        full = self.parts >= MAX_PARTS // share or self._bytes + size > MAX_BYTES // share
        if held >= MAX_PARTS_A_CONNECTION or (full and self.parts):
            message = f"the server holds {self.parts} {self._what}, {held} from this connection"
            raise PartError(Cause.OVERLOADED, f"{message}: send fewer, or add a server")
        self._change(peer, 1, size)
        return lambda: self._change(peer, -1, -size)

    def _change(self, peer: str, parts: int, size: int) -> None:
        self.parts += parts
        self._bytes += size
        self._held[peer] += parts
        if not self._held[peer]:
            del self._held[peer]
