"""Finding the files among good scans that would switch a check off, if its limits had to admit them."""

import logging
from collections.abc import Sequence

import numpy as np

from flawline.errors import FlawlineError, PartError
from flawline.metadata import SIZE_MARGIN, Geometry
from flawline_engine.capture.checks import Checks, Limits
from flawline_engine.capture.limits import learn_capture, learn_exposure
from flawline_engine.capture.measuring import Measured, measure
from flawline_engine.capture.rows import sample_rows
from flawline_training.data.dataset import Scan
from flawline_training.segmenters.material import geometry_of
from flawline_training.segmenters.options import SegmenterOptions

_MOST_MASK_LEVELS, _MASK_SHARE = 4, 0.95
_SIZE_SPREADS = 3
_log = logging.getLogger(__name__)


def usable_for_training(scans: Sequence[Scan], options: SegmenterOptions) -> list[Scan]:
    scans = _without_odd_sizes(without_blanks(scans))
    return without_bad_captures(scans, geometry_of(scans, options))


def _without_odd_sizes(scans: Sequence[Scan]) -> list[Scan]:
    """Tukey's fence, on a logarithmic scale."""
    sizes = np.log([scan.pixels.shape for scan in scans])
    # Quartiles that are sizes of scans, so that an odd one among few has no say in them.
    first, third = np.percentile(sizes, 25, 0, method="higher"), np.percentile(sizes, 75, 0, method="lower")
    margin = np.log(SIZE_MARGIN) + _SIZE_SPREADS * np.abs(third - first)
    usual = ((sizes >= first - margin) & (sizes <= third + margin)).all(axis=1)
    lines, width = np.exp(np.median(sizes, axis=0)).round().astype(int)
    faults = [
        None if fits else f"it is {scan.pixels.shape[1]}×{len(scan.pixels)} px, and the usual size is {width}×{lines}"
        for scan, fits in zip(scans, usual, strict=True)
    ]
    return _leave_out(scans, faults)


def without_blanks(scans: Sequence[Scan]) -> list[Scan]:
    """These are left out however many they are, so masks cannot outvote their scans."""

    def fault(scan: Scan) -> str | None:
        counts = np.sort(np.bincount(sample_rows(scan.pixels).ravel()))
        is_drawn = counts[-_MOST_MASK_LEVELS:].sum() > _MASK_SHARE * counts.sum()
        return "it has almost no grey levels, so it is blank or a mask" if is_drawn else None

    return _leave_out(scans, [fault(scan) for scan in scans])


def without_bad_captures(scans: Sequence[Scan], geometry: Geometry) -> list[Scan]:
    """Up to a third may be dark, stalled or the like. Up to a fifth of the rest may be blurred, foggy or foreign."""
    measured = [measure(scan.pixels, geometry) for scan in scans]
    faults = _faults_among(measured, len(scans) // 3, of_an_ok=False)
    scans, measured = _leave_out(scans, faults), [m for m, fault in zip(measured, faults, strict=True) if not fault]
    doubted = len(scans) // 5
    faults = _faults_among(measured, doubted)
    # So many are no accidents: the surface comes in several looks, and only rarer ones are to be doubted.
    while doubted > 1 and sum(map(bool, faults)) > len(scans) // 4:
        faults = _faults_among(measured, doubted := doubted // 2)
    return _leave_out(scans, faults)


def of_admitted_sizes(scans: Sequence[Scan], geometry: Geometry) -> list[Scan]:
    def fault(scan: Scan) -> str | None:
        try:
            geometry.check(*scan.pixels.shape)
        except PartError as error:
            return str(error)
        return None

    return _leave_out(scans, [fault(scan) for scan in scans])


def within(limits: Limits, scans: Sequence[Scan], geometry: Geometry) -> list[Scan]:
    """Those that a model with these limits would not refuse."""
    return _leave_out(scans, [Checks(measure(scan.pixels, geometry), limits).refusal() for scan in scans])


def _faults_among(scans: Sequence[Measured], doubted: int, *, of_an_ok: bool = True) -> list[str | None]:
    """Start from limits in which the most extreme scans have no say, and widen them by each scan that they admit."""
    faults: list[str | None] = ["it is unlike the other scans"] * len(scans)
    limits = _limits(scans, doubted)
    while True:
        before = faults.count(None)
        faults = [
            fault and Checks(scan, limits).refusal(of_an_ok=of_an_ok) for scan, fault in zip(scans, faults, strict=True)
        ]
        if faults.count(None) in (before, len(scans)):
            return faults
        admitted = [scan for scan, fault in zip(scans, faults, strict=True) if not fault]
        limits = _limits(admitted, doubted=0)


def _limits(scans: Sequence[Measured], doubted: int) -> Limits:
    """A served model leaves the light a wide margin, which a scan that is admitted would widen further."""
    return Limits(learn_exposure(scans, doubted), learn_capture(scans, doubted), dimmest=0.6, brightest=1.6)


def _leave_out(scans: Sequence[Scan], faults: Sequence[str | None]) -> list[Scan]:
    for scan, fault in zip(scans, faults, strict=True):
        if fault:
            _log.warning("Leaving out %s: %s", scan.path, fault)
    if kept := [scan for scan, fault in zip(scans, faults, strict=True) if not fault]:
        return kept
    raise FlawlineError(f"no scan in {scans[0].path.parent} is usable. For {scans[0].path.name}, {faults[0]}")
