"""The bounds on the parts that a server holds."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from flawline.errors import Cause, PartError

MAX_PARTS, MAX_BYTES = 64, 512 * 2**20
"""The second half of each is kept for connections that hold no part, so that a flood cannot lock a line out."""
MAX_PARTS_A_CONNECTION = 24
SLOW_S = 2.0
"""In a full server, a sender that is slower than this gives its place to a newcomer."""


class Tenant(Protocol):
    """What holds a place while it waits for its client."""

    def slowness_s(self) -> float: ...

    def interrupt(self, error: PartError) -> None:
        """Its place is already gone when this is called."""


@dataclass(frozen=True, eq=False)
class _Place:
    peer: str
    size: int
    tenant: Tenant | None


class Admission:
    """Used from the event loop alone."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._places: set[_Place] = set()
        self._held: Counter[str] = Counter()
        self._bytes = 0

    @property
    def count(self) -> int:
        return len(self._places)

    def admit(self, peer: str, size: int, tenant: Tenant | None = None) -> Callable[[], None]:
        """Returns the function that gives the place back."""
        held = self._held[peer]
        while held >= MAX_PARTS_A_CONNECTION or self._is_full(size, share=2 if held else 1):
            if held >= MAX_PARTS_A_CONNECTION or not self._evict_slowest():
                message = f"the server holds {self.count} {self._what}, {held} from this connection"
                raise PartError(Cause.OVERLOADED, f"{message}: send fewer, or add a server")
        self._places.add(place := _Place(peer, size, tenant))
        self._held[peer] += 1
        self._bytes += size
        return lambda: self._free(place)

    def _is_full(self, size: int, share: int) -> bool:
        return self.count >= MAX_PARTS // share or (self.count > 0 and self._bytes + size > MAX_BYTES // share)

    def _evict_slowest(self) -> bool:
        slowness_s = {place: place.tenant.slowness_s() for place in self._places if place.tenant}
        place = max(slowness_s, key=slowness_s.__getitem__, default=None)
        if not (place and place.tenant and slowness_s[place] > SLOW_S):
            return False
        message = f"the server is full of {self._what}, and this one was the slowest to arrive, so it lost its place"
        self._free(place)
        place.tenant.interrupt(PartError(Cause.OVERLOADED, message))
        return True

    def _free(self, place: _Place) -> None:
        if place in self._places:
            self._places.remove(place)
            self._bytes -= place.size
            self._held -= Counter([place.peer])
