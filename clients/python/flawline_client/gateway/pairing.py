"""Which scan belongs to which trigger. It does no I/O: times are passed in, in seconds."""

import logging
from collections import deque
from typing import Protocol

from flawline.wire import GatewayCause
from flawline_client.gateway.trigger import Failure, Trigger

MOST_UNPROVED = 8
"""The most parts that it takes to prove the pairing after scans went missing."""
_NUMBER_MEMORY_S = 30
_SEVERAL = "more than one scan came for it"
_UNPROVED = Failure(GatewayCause.AMBIGUOUS_SCAN, "its scan may be the late one of a part that had none")
_log = logging.getLogger(__name__)


class Pairing(Protocol):
    @property
    def is_in_step(self) -> bool:
        """Whether the next trigger's scan could be told from all others."""

    def expect(self, trigger: Trigger) -> None:
        """Also for a trigger that was missed, because the camera may scan that part all the same."""

    def claim(self, earliest: float, latest: float, part_number: int | None) -> Trigger | None:
        """A scan appeared between these times. Returns its trigger, if that is certain."""

    def advance(self, seen_until: float) -> None:
        """Every scan that appeared before this time has been claimed."""

    def lose_sight(self, now: float, reason: str) -> None:
        """Scans may be appearing unseen."""

    def is_decided(self, trigger: Trigger, seen_until: float) -> bool:
        """Whether there is no other scan to wait for."""


class ByWindow:
    """A camera delivers its scans in order, so a window's scan is its own only while no earlier one is outstanding.

    Anything but one scan in each window ends the pairing, until one of two things proves it again. Either the line
    pauses, or the scans catch up with a PLC that is seen to trigger for every part.
    """

    def __init__(self, settle_s: float, now: float) -> None:
        self._settle_s = settle_s
        self._open: list[Trigger] = []
        """The triggers whose window has not closed."""
        self._owed: deque[Trigger] = deque()
        """The triggers for which no scan has been counted, the oldest first."""
        # Scans of parts from before the start may be on their way.
        self._lost_at: float | None = now
        """None while scans and triggers are in step."""
        self._counts_hold = False
        """Whether each scan since the last pause has had a trigger."""
        self._quiet_from = now
        self._regained_at = now
        self._previous: Trigger | None = None
        self._is_wary = False
        """Whether a scan has been missing or out of place since that trigger."""
        self._camera_failed = False
        """Whether a trigger that was taken has had no scan since they were last in step."""
        self._written_off = self._clean_run = 0
        """Scans that were given up for lost, and the windows in a row that have since had one scan each."""
        _log.info("Ready once no scan and no trigger has come for %g s", settle_s)

    @property
    def is_in_step(self) -> bool:
        return self._lost_at is None

    def expect(self, trigger: Trigger) -> None:
        if self._follows_unseen_parts(trigger):
            trigger.doubt = "parts went by without a trigger, and their scans may still come"
            self._counts_hold = False
            self._fall_out_of_step(trigger.came, trigger.doubt)
        self._previous, self._is_wary = trigger, False
        self._open.append(trigger)
        self._owed.append(trigger)
        self._quiet_from = max(self._quiet_from, trigger.closes)

    def claim(self, earliest: float, latest: float, part_number: int | None) -> Trigger | None:
        self._quiet_from = max(self._quiet_from, latest)
        touched = [trigger for trigger in self._open if earliest < trigger.closes and latest >= trigger.opens]
        oldest = self._owed.popleft() if self._owed else None
        if oldest and touched == [oldest] and oldest.opens <= earliest and latest < oldest.closes:
            return self._pair(oldest)
        for trigger in touched:
            trigger.doubt = trigger.doubt or (_SEVERAL if trigger.has_scan else "its scan may be another part's")
            trigger.has_scan = True
        self._is_wary = True
        self._fall_out_of_step(latest, "a scan came late or early" if oldest else "a scan came without a trigger")
        return None

    def advance(self, seen_until: float) -> None:
        for trigger in [trigger for trigger in self._open if trigger.closes <= seen_until]:
            self._open.remove(trigger)
            if trigger in self._owed:
                self._camera_failed |= trigger.taken
                self._is_wary = True
                self._fall_out_of_step(trigger.closes, f"part {trigger.part_number} has no scan")
            elif self._has_caught_up(trigger):
                self._get_in_step(trigger.closes, "the scans have caught up")
        if not self.is_in_step and seen_until >= self._quiet_from + self._settle_s:
            if self._camera_failed or self._written_off:
                self._written_off = min(self._written_off + len(self._owed), MOST_UNPROVED)
            self._owed.clear()
            self._counts_hold, self._clean_run = True, 0
            self._get_in_step(self._quiet_from + self._settle_s, "the line has paused")

    def lose_sight(self, now: float, reason: str) -> None:
        self._quiet_from = max(self._quiet_from, now)
        for trigger in self._open:
            if trigger.opens <= now:
                trigger.doubt = trigger.doubt or reason
        self._fall_out_of_step(now, reason)

    def is_decided(self, trigger: Trigger, seen_until: float) -> bool:
        """Even a finished result waits for its window to close, because a second scan would void it."""
        return seen_until >= trigger.closes

    def _pair(self, trigger: Trigger) -> Trigger | None:
        if trigger.has_scan:
            trigger.doubt = trigger.doubt or _SEVERAL
        trigger.has_scan = True
        if not self.is_in_step and not self._counts_hold:
            trigger.doubt = trigger.doubt or "its scan may be another part's"
        elif self._written_off:
            # A scan that was given up for lost may only be very late. Each of them could fill one window.
            self._clean_run += 1
            if self.is_in_step and self._clean_run > self._written_off:
                self._written_off = 0
            else:
                trigger.withhold(_UNPROVED)
        return None if trigger.doubt else trigger

    def _follows_unseen_parts(self, trigger: Trigger) -> bool:
        """Whether its number skips parts that may have gone by just before Ready returned, and be scanned late."""
        previous = self._previous
        if previous is None or not self._is_wary or trigger.came >= self._regained_at + self._settle_s:
            return False
        had_time_for = (trigger.came - previous.came) / (trigger.closes - trigger.opens)
        return 1 < trigger.part_number - previous.part_number <= had_time_for

    def _has_caught_up(self, trigger: Trigger) -> bool:
        """It takes a trigger that came without Ready. Otherwise parts may have been scanned that were not counted."""
        came_unready = not self.is_in_step and not trigger.taken and trigger.came >= (self._lost_at or 0)
        is_paired = trigger.has_scan and not trigger.doubt
        none_overdue = all(owed in self._open for owed in self._owed)
        return came_unready and is_paired and none_overdue and self._counts_hold and not self._written_off

    def _fall_out_of_step(self, now: float, reason: str) -> None:
        if self.is_in_step:
            _log.warning("Not ready until scans and triggers are in step again: %s", reason)
        self._lost_at, self._clean_run = max(now, self._lost_at or now), 0

    def _get_in_step(self, now: float, reason: str) -> None:
        _log.info("Scans and triggers are in step: %s", reason)
        self._lost_at, self._regained_at, self._camera_failed = None, now, False


class ByNumber:
    """Each scan names its part, so it can come at any time from the trigger until the result is due."""

    is_in_step = True

    def __init__(self) -> None:
        self._waiting: dict[int, Trigger] = {}
        self._doubted_until: dict[int, float] = {}
        """Numbers under which a scan of an earlier part may still come."""

    def expect(self, trigger: Trigger) -> None:
        number = trigger.part_number
        earlier = self._waiting.get(number)
        if (earlier and not earlier.has_scan) or number in self._doubted_until:
            for doubted in filter(None, (trigger, earlier)):
                doubted.doubt = doubted.doubt or "a scan with its number may be another part's"
            # Numbers that come round must not outwait the doubt: each file may be a whole round late.
            self._doubt(number, trigger.due)
        self._waiting[number] = trigger

    def claim(self, earliest: float, latest: float, part_number: int | None) -> Trigger | None:
        if part_number is None:
            return None
        trigger = self._waiting.get(part_number)
        if trigger is None:
            self._doubt(part_number, latest)
            return None
        if trigger.has_scan:
            trigger.doubt = trigger.doubt or _SEVERAL
        elif earliest < trigger.came:
            trigger.doubt = trigger.doubt or "its scan may be older than its trigger"
        trigger.has_scan = True
        return None if trigger.doubt else trigger

    def advance(self, seen_until: float) -> None:
        for number, trigger in list(self._waiting.items()):
            if trigger.due <= seen_until:
                del self._waiting[number]
                if not trigger.has_scan:
                    self._doubt(number, trigger.due)
        self._doubted_until = {number: end for number, end in self._doubted_until.items() if end > seen_until}

    def lose_sight(self, now: float, reason: str) -> None:
        """A scan still has its number when it is seen."""

    def is_decided(self, trigger: Trigger, seen_until: float) -> bool:
        return trigger.has_scan or seen_until >= trigger.due

    def _doubt(self, number: int, now: float) -> None:
        self._doubted_until[number] = now + _NUMBER_MEMORY_S
