"""Holding a scan against a model's limits, and saying what is wrong with it and where."""

import math
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from flawline.errors import Cause, PartError
from flawline.mask import Bools
from flawline.metadata import Capture, Exposure
from flawline_engine.capture.columns import BLACK, BRIEFLY_STUCK, STILL, STUCK, WHITE
from flawline_engine.capture.measuring import Measured
from flawline_engine.capture.recent import Sender
from flawline_engine.capture.rows import (
    AVERAGED_ROWS,
    BLOCK_ROWS,
    PACE_ROWS,
    TRAVEL_ROWS,
    ZONE_ROWS,
    ZONES,
    run_lengths,
    running_mean,
)
from flawline_engine.capture.texture import PLACE, Figure, Region
from flawline_engine.capture.texture_faults import BLURRED, NOISY, TextureFault, TextureLimits, texture_faults

# How far a scan may go beyond the training scans, as factors.
_DIMMEST, _BRIGHTEST, _MOST_UNEVEN, _FLATTEST, _SLOWEST = 0.4, 2.0, 0.6, 0.15, 0.25
_NOISIEST_STALL = 4
_BARE_LEVEL, _BARE_CHANGE = 0.02, 0.1
"""A black background has so little of either that it may as well have none."""
CLEAR_TRAVEL = 0.1
"""Below this, the surface looks too much like noise to tell a stalled part by it."""

_WEB_STRIP_ROWS = 512
"""A web that repeats rows from further back is stale, or is being replayed."""
_STALLED = "check for a stalled part or a covered lens"


class Limits:
    """A model's. Any number of threads may use them."""

    def __init__(
        self, exposure: Exposure, capture: Capture, dimmest: float = _DIMMEST, brightest: float = _BRIGHTEST
    ) -> None:
        self.darkest, self.brightest = dimmest * exposure.darkest, brightest * exposure.brightest
        self.exposure, self.capture, self.texture = exposure, capture, TextureLimits(capture)


class Checks:
    """For one scan, which `sender` then remembers.

    In a web, the scan starts at the web's row `origin`, and only its rows in `section` are judged.
    """

    def __init__(
        self,
        scan: Measured,
        limits: Limits,
        sender: Sender | None = None,
        origin: int = 0,
        section: slice | None = None,
    ) -> None:
        self._scan, self._limits, self._origin, self._is_web = scan, limits, origin, section is not None
        self.width = scan.width
        self._judged: Bools = scan.judged_rows
        self._near = self._judged
        """The rows in which a fault counts whose place is known only roughly."""
        if section:
            self._judged, self._near = np.zeros_like(scan.judged_rows), np.zeros_like(scan.judged_rows)
            self._judged[section] = True
            self._near[max(section.start - PACE_ROWS, 0) : section.stop + PACE_ROWS] = True
        rows, self._is_replay = scan.rows, sender is None
        self._stale = sender and sender.recent.add(sender, rows.prints, rows.distinctive & self._judged, origin)

    def brightness(self) -> float:
        return float(self._scan.rows.level[self._judged].mean())

    def focus(self) -> float | None:
        """1 for the usual training scan, in the direction in which this one is less sharp."""
        if not (usual := self._limits.capture.usual_focus):
            return None
        figures = self._scan.texture.over(Region.SCAN)[0, 0]
        measured = figures[[PLACE[Figure.FOCUS_ALONG], PLACE[Figure.FOCUS_ACROSS]]]
        return math.exp(float((measured - usual).min()))

    def before_verdict(self) -> None:
        """No defect looks like these faults."""
        self._check_lost_rows()
        self._check_light()
        self._check_copied_rows(_WEB_STRIP_ROWS if self._is_web else math.inf)
        self._check_columns(STUCK)
        blurs = [fault for fault in self._texture_faults if fault.is_the_cameras]
        # Sensor noise alone is low in contrast too, and a bad blur can look like a stall in places.
        if blurs and np.median(self._scan.rows.pace) > CLEAR_TRAVEL:
            self._refuse_texture(blurs)
        self._check_movement()
        self._refuse_texture(blurs)

    def before_ok(self) -> None:
        """A large defect can look like these faults, so they only ever overrule an OK."""
        if self._stale:
            source = f"{'web' if self._is_web else 'part'} {self._stale.source!r}"
            problem = f"old: {source if self._stale.source else 'an earlier scan'} had the same pixels"
            advice = "Check the trigger, the encoder and the frame grabber. To send scans again on purpose, set replay"
            self._refuse(self._stale.rows, Cause.STALE_SCAN, f"{problem}. {advice}")
        if self._is_web and not self._is_replay:
            self._check_copied_rows(math.inf)
        self._check_pace()
        self._check_columns(BRIEFLY_STUCK, BLACK, WHITE, STILL)
        (level, change), exposure = self._scan.rows.zones, self._limits.exposure
        dark = level < _DIMMEST * np.array(exposure.zone_levels) - _BARE_LEVEL
        self._refuse_zones(dark, "too dark: check the lamp and the lens")
        self._refuse_texture(self._texture_faults)
        bare = change < _FLATTEST * np.array(exposure.zone_changes) - _BARE_CHANGE
        self._refuse_zones(bare, "without texture: check for glare or a covered lens")

    def refusal(self, *, of_an_ok: bool = True) -> str | None:
        """Why the scan is refused, for a caller that runs no network. Otherwise None."""
        try:
            self.before_verdict()
            if of_an_ok:
                self.before_ok()
        except PartError as error:
            return str(error)
        return None

    def _refuse(
        self, rows: Bools, cause: Cause, problem: str, *, exact: bool = True, columns: range | None = None
    ) -> None:
        """Raises if any of these `rows` is judged, and names their first run. `problem` follows "is" or "are"."""
        if not (wrong := rows & (self._judged if exact else self._near)).any():
            return
        first = int(wrong.argmax())
        count, first = int(run_lengths(wrong)[first]), first + self._origin
        places = [] if columns is None else [f"columns {columns[0]} to {columns[-1]}"]
        if self._is_web or count < np.count_nonzero(self._judged):
            named = f"row {first}" if count == 1 else f"rows {first} to {first + count - 1}"
            places.append(named if exact else f"about {named}")
        verb = "are" if columns or (places and count > 1) else "is"
        raise PartError(cause, f"{' of '.join(places) or 'the scan'} {verb} {problem}")

    @cached_property
    def _texture_faults(self) -> list[TextureFault]:
        return list(texture_faults(self._scan, self._limits.texture))

    def _refuse_texture(self, faults: Iterable[TextureFault]) -> None:
        for fault in faults:
            self._refuse(fault.rows, Cause.IMPLAUSIBLE_SCAN, fault.problem, exact=False, columns=fault.columns)

    def _check_lost_rows(self) -> None:
        lost = self._scan.rows.lost
        if lost.any() and not lost.all():
            problem = "missing, with zeros for pixels: check the camera's link for lost packets, and then the light"
            wrong = run_lengths(lost & self._scan.judged_rows) > self._limits.capture.most_lost_rows
            self._refuse(wrong, Cause.INCOMPLETE_SCAN, problem)

    def _check_light(self) -> None:
        rows, exposure = self._scan.rows, self._limits.exposure
        darkest, brightest = self._limits.darkest, self._limits.brightest
        most_clipped, evenness = (1 + exposure.most_clipped) / 2, _MOST_UNEVEN * exposure.least_evenness
        lowest, highest = rows.level.min(), rows.level.max()
        # Where every single row is within the limits, so is every run of them.
        if max(darkest, evenness * highest) <= lowest and highest <= brightest and rows.clipped.max() <= most_clipped:
            return
        level, clipped = running_mean(rows.level, BLOCK_ROWS), running_mean(rows.clipped, BLOCK_ROWS)
        faults = [
            (level < darkest, rows.level < darkest, "too dark", "check the lamp and the lens"),
            (clipped > most_clipped, rows.clipped > most_clipped, "saturated", "check the exposure"),
            (level > brightest, rows.level > brightest, "too bright", "check the exposure"),
        ]
        if level.min() < (dim := evenness * level.max()):
            # The odd rows are those whose level is further from that of training.
            middle = math.sqrt(exposure.darkest * exposure.brightest)
            if level.max() * level.min() > middle**2:
                bright = level.min() / evenness
                faults.append((level > bright, rows.level > bright, "much brighter than the rest", "check the light"))
            faults.append((level < dim, rows.level < dim, "much darker than the rest", "check for lost light"))
        for runs, single, problem, advice in faults:
            if runs.any():
                wrong = self._covered(runs, BLOCK_ROWS) & single
                found = rows.level[wrong].mean()
                levels = f"grey level {found:.0f}; {exposure.darkest:.0f} to {exposure.brightest:.0f} in training"
                self._refuse(wrong, Cause.IMPLAUSIBLE_SCAN, f"{problem} ({levels}): {advice}")

    def _check_copied_rows(self, furthest: float) -> None:
        lags = self._scan.rows.lags * (self._scan.judged_rows & (self._scan.rows.lags <= furthest))
        copied = self._judged & (run_lengths(lags) > self._limits.capture.most_copied_rows)
        if not copied.any():
            return
        first = int(copied.argmax())
        if lags[first] == 1:
            # The first row has nothing to copy, and would keep a blank scan from being called so.
            copied[0] = copied[1]
            problem = f"one row repeated: {_STALLED}, and check the frame grabber"
            self._refuse(copied, Cause.IMPLAUSIBLE_SCAN, problem)
        source = self._origin + first - lags[first]
        problem = f"a copy of those from row {source}: the scan repeats a strip, so check the frame grabber"
        self._refuse(copied & (lags == lags[first]), Cause.INCOMPLETE_SCAN, problem)

    def _check_movement(self) -> None:
        rows, exposure = self._scan.rows, self._limits.exposure
        flat = running_mean(rows.change, BLOCK_ROWS) < _FLATTEST * exposure.least_change
        if flat.any():
            # A blur lowers the change too, but then distant rows still differ far more than neighbours do.
            first = int(flat.argmax()) // AVERAGED_ROWS
            problem = BLURRED if rows.pace[first : first + 8].min(initial=np.inf) > 1 else f"blank: {_STALLED}"
            self._refuse(self._covered(flat, BLOCK_ROWS), Cause.IMPLAUSIBLE_SCAN, problem, exact=False)
        if exposure.least_travel > CLEAR_TRAVEL and (still := rows.travel < _SLOWEST * exposure.least_travel).any():
            # Much noise hides the travel too, and so does a lost row, which in a web is another section's fault.
            self._refuse_texture(fault for fault in self._texture_faults if fault.problem == NOISY)
            still &= running_mean(rows.lost.astype(float), TRAVEL_ROWS) == 0
            self._check_pace()
            self._refuse_as_stalled(self._covered(still, TRAVEL_ROWS))

    def _check_pace(self) -> None:
        slowest, pace = self._limits.capture.slowest_pace, self._scan.rows.pace
        # A scan that is slow all along is not judged here: more sensor noise does that too.
        if slowest is not None and pace.min() < slowest < (usual := float(np.median(pace))):
            # A sharp line across the scan slows the pace too, but by raising the change.
            change = self._scan.rows.pace_change
            stalled = (pace < min(slowest, _SLOWEST * usual)) & (change < _NOISIEST_STALL * np.median(change))
            self._refuse_as_stalled(self._covered(stalled, PACE_ROWS, AVERAGED_ROWS))

    def _refuse_as_stalled(self, rows: Bools) -> None:
        self._refuse(rows, Cause.IMPLAUSIBLE_SCAN, f"changing only by noise: {_STALLED}", exact=False)

    def _check_columns(self, *kinds: str) -> None:
        most = self._limits.capture.most_dead_columns
        found = (dead for dead in self._scan.dead_columns if dead.kind in kinds)
        wide = [dead for dead in found if len(dead.columns) > most.get(dead.kind, math.inf)]
        for dead in wide:
            rows = np.zeros_like(self._judged)
            for other in wide:
                rows[other.rows.start : other.rows.stop] |= other.columns.start in dead.columns
            advice = "check the exposure" if dead.kind == WHITE else "check the sensor and the lens"
            self._refuse(rows, Cause.IMPLAUSIBLE_SCAN, f"{dead.kind}: {advice}", exact=False, columns=dead.columns)

    def _refuse_zones(self, wrong: Bools, problem: str) -> None:
        """`wrong` is (runs of rows, ZONES)."""
        if len(zones := np.flatnonzero(wrong.any(axis=0))):
            by_zone = np.array_split(self._scan.columns, ZONES)
            columns = range(by_zone[zones[0]][0], by_zone[zones[-1]][-1] + 1)
            rows = self._covered(wrong.max(axis=1), ZONE_ROWS, BLOCK_ROWS)
            self._refuse(rows, Cause.IMPLAUSIBLE_SCAN, problem, exact=False, columns=columns)

    def _covered(self, runs: Bools, rows: int, step: int = 1) -> Bools:
        """The rows of these runs, which start every `step`. The last run also stands for any rows after it."""
        covered = np.zeros_like(self._judged)
        for run in np.flatnonzero(runs).tolist():
            covered[run * step : run * step + rows if run + 1 < len(runs) else None] = True
        return covered
