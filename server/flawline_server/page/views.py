"""What the page shows. Everything comes from the journal."""

import io
import re
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

from flawline.errors import PartError
from flawline.images import read_scan
from flawline.patches import window_round
from flawline.result import Defect, Result, Verdict
from flawline.scan import Pixels, to_rgb
from flawline_reports.overlay import draw_overlay, tint
from flawline_reports.pages import render
from flawline_server.journal.store import Entry, Journal, Query

_LISTED, _PICTURED, _ZOOMED = 30, 6, 24
_ZOOM_PX, _MARGIN_PX = 480, 40
HTML, JPEG = "text/html; charset=utf-8", "image/jpeg"


def view(folder: Path, path: str, query: dict[str, str]) -> tuple[str, bytes] | None:
    """The media type and the body, or None if there is no such thing."""
    with closing(Journal(folder)) as journal:
        if path == "/":
            part_id = query.get("part") or None
            latest = list(journal.find(Query(part_id), _LISTED))[::-1]
            rejects = list(journal.find(Query(part_id, verdict=Verdict.NOK), _PICTURED))[::-1]
            return HTML, render("flawline_server", "parts.html", part_id=part_id, latest=latest, rejects=rejects)
        match = re.fullmatch(r"/results/(\d{1,18})(/scan\.jpg|/defects/(\d{1,3})\.jpg)?", path, re.ASCII)
        if not match or not (entry := next(journal.find(Query(id=int(match[1]))), None)):
            return None
        defects = entry.record.listed_defects()
        if not match[2]:
            return HTML, render("flawline_server", "part.html", entry=entry, defects=defects, zoomed=_ZOOMED)
        result = Result("", Verdict(entry.record.verdict), defects=defects, mask_runs=journal.mask(entry.id))
    if (pixels := _read(entry)) is None or int(match[3] or -1) >= len(defects):
        return None
    picture = (
        _zoom(pixels, result, defects[int(match[3])]) if match[3] else Image.fromarray(draw_overlay(pixels, result))
    )
    picture.save(buffer := io.BytesIO(), "JPEG", quality=90, subsampling=0)
    return JPEG, buffer.getvalue()


def _read(entry: Entry) -> Pixels | None:
    try:
        return read_scan(entry.scan) if entry.scan else None
    # The quota has just taken it.
    except PartError:
        return None


def _zoom(pixels: Pixels, result: Result, defect: Defect) -> Image.Image:
    """The plain surface beside the same with its mask, in one piece even across the seam."""
    crop = window_round(defect, max(defect.width, defect.height) + 2 * _MARGIN_PX, pixels.shape)
    plain = to_rgb(pixels[crop])
    marked = plain if result.mask is None else tint(pixels[crop], result.mask[crop])
    scale = _ZOOM_PX / max(plain.shape[:2])
    both = Image.fromarray(np.hstack([plain, np.full_like(plain[:, : round(8 / scale)], 255), marked]))
    return both.resize((round(both.width * scale), round(both.height * scale)), Image.Resampling.HAMMING)
