import itertools
import tracemalloc

import numpy as np
import pytest

import models
from flawline.errors import PartError
from flawline_engine.capture.recent import RecentRows, Sender
from flawline_engine.inspection.inspector import Inspector
from flawline_engine.inspection.web import WebInspection
from flawline_synth import capture_faults
from scenes import as_strips, fresh, strips_of, with_blot


def sections_of(inspector, blocks, replay=False):
    web = WebInspection(inspector, "coil", None if replay else Sender(RecentRows(), "coil", "coil"))
    return models.sections_of(web, as_strips(blocks))


@pytest.mark.parametrize("height", [50, 256, 10_005])
def test_each_defect_is_reported_once_at_its_line_and_sections_leave_no_gap(inspector, good, height):
    places, pixels = [20, 256, 1536, 3335, 7000, 9990], np.vstack([good, fresh(good[::-1]), fresh(good)])
    for y in places:
        pixels = with_blot(pixels, y, 600, wraps=False)[0]
    sections = list(sections_of(inspector, strips_of(pixels, height)))
    assert [s.first_line for s in sections] == [0, *itertools.accumulate(s.lines for s in sections)][:-1]
    assert sections[-1].first_line + sections[-1].lines == len(pixels)
    assert {section.result.verdict for section in sections} <= {"OK", "NOK"}
    found = sorted(defect.y + defect.height // 2 for section in sections for defect in section.result.defects)
    assert found == pytest.approx(places, abs=2)
    mask = np.vstack([section.result.mask for section in sections])
    assert mask[places, 600].all()


@pytest.mark.slow
def test_memory_stays_constant_even_along_an_endless_scratch(inspector, good):
    scratched = good.copy()
    scratched[:, 700:704] //= 3
    tracemalloc.start()
    try:
        peaks = []
        for section in sections_of(inspector, strips_of(scratched, 500) * 12, replay=True):
            assert section.result.verdict == "NOK"
            peaks.append(tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()
    assert len(peaks) > 6
    assert peaks[-1] < 1.3 * peaks[1]


@pytest.mark.parametrize(
    ("spoil", "rows"),
    [
        (np.zeros_like, 200),
        (np.zeros_like, 1),
        (lambda scan: capture_faults.stalled(scan, 1500), 60),
        (lambda scan: capture_faults.defocused(scan, 2), 600),
        (capture_faults.fogged, 600),
        (lambda scan: capture_faults.with_stuck_columns(scan, 600, 150), 600),
    ],
)
def test_a_spoilt_stretch_does_not_pass_and_the_web_goes_on(inspector, good, spoil, rows):
    pixels = capture_faults.changed(good, np.s_[1500 : 1500 + rows], spoil(good)[1500 : 1500 + rows])
    sections = list(sections_of(inspector, strips_of(pixels, 128)))
    touched = [s.result for s in sections if s.first_line < 1500 + rows and s.first_line + s.lines > 1500]
    assert "ERROR" in {result.verdict for result in touched}
    assert "OK" not in {result.verdict for result in touched}
    assert (sections[0].result.verdict, sections[-1].result.verdict) == ("OK", "OK")


def test_a_lost_row_costs_its_own_section_alone(inspector, good):
    sections = sections_of(inspector, strips_of(capture_faults.changed(good, 1433, 0), 100))
    assert [s.result.error.split(",")[0] for s in sections if s.result.error] == ["row 1433 is missing"]


def test_a_model_with_whole_scan_statistics_is_refused(paper):
    with Inspector.open(paper) as inspector, pytest.raises(PartError, match="needs whole scans"):
        WebInspection(inspector, "coil")
