"""The page's addresses, and what each shows. Everything comes from the journal."""

import sqlite3
import threading
from contextlib import AbstractContextManager, closing
from http import HTTPStatus
from pathlib import Path

from starlette.applications import Starlette
from starlette.convertors import IntegerConvertor, register_url_convertor
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from flawline.errors import FlawlineError, PartError
from flawline.images import read_scan
from flawline.result import Result, Verdict
from flawline.scan import Pixels
from flawline_reports.pages import render
from flawline_server.journal.store import Entry, Journal, Query
from flawline_server.page import pictures

_LISTED_PARTS, _PICTURED_REJECTS, _ZOOMED_DEFECTS = 30, 6, 24
_drawing = threading.Lock()
"""A picture needs several times its scan's memory, and a browser asks for many at once."""


class _SqliteInteger(IntegerConvertor):
    """A longer number would overflow, so it names nothing."""

    regex = "[0-9]{1,18}"


def create_app(journal: Path) -> Starlette:
    register_url_convertor("number", _SqliteInteger())
    app = Starlette(
        routes=[
            Route("/", _latest_parts),
            Route("/results/{id:number}", _one_part),
            Route("/results/{id:number}/scan.jpg", _scan_picture),
            Route("/results/{id:number}/defects/{index:number}.jpg", _defect_picture),
        ],
        exception_handlers={FlawlineError: _unreadable_journal, sqlite3.Error: _unreadable_journal},
    )
    app.router.redirect_slashes = False
    app.state.journal = journal
    return app


def _latest_parts(request: Request) -> Response:
    part_id = request.query_params.get("part") or None
    with _open_journal(request) as journal:
        latest = list(journal.find(Query(part_id), _LISTED_PARTS))
        rejects = list(journal.find(Query(part_id, verdict=Verdict.NOK), _PICTURED_REJECTS))
    return _html("parts.html", part_id=part_id, latest=latest[::-1], rejects=rejects[::-1])


def _one_part(request: Request) -> Response:
    with _open_journal(request) as journal:
        entry = _requested_entry(request, journal)
    return _html("part.html", entry=entry, defects=entry.record.listed_defects(), zoomed=_ZOOMED_DEFECTS)


def _scan_picture(request: Request) -> Response:
    with _drawing:
        pixels, result = _scan_and_result(request)
        return _jpeg(pictures.whole_scan(pixels, result))


def _defect_picture(request: Request) -> Response:
    index = request.path_params["index"]
    with _drawing:
        pixels, result = _scan_and_result(request)
        if index >= len(result.defects):
            raise HTTPException(HTTPStatus.NOT_FOUND)
        return _jpeg(pictures.close_up(pixels, result, result.defects[index]))


def _unreadable_journal(request: Request, error: Exception) -> Response:
    return PlainTextResponse(f"The journal cannot be read: {error}", HTTPStatus.SERVICE_UNAVAILABLE)


def _open_journal(request: Request) -> AbstractContextManager[Journal]:
    """For each request, because the database may have been replaced since the last."""
    return closing(Journal(request.app.state.journal))


def _requested_entry(request: Request, journal: Journal) -> Entry:
    entry = journal.entry(request.path_params["id"])
    if entry is None:
        raise HTTPException(HTTPStatus.NOT_FOUND)
    return entry


def _scan_and_result(request: Request) -> tuple[Pixels, Result]:
    with _open_journal(request) as journal:
        entry = _requested_entry(request, journal)
        mask = journal.mask(entry.id)
    if entry.scan is None:
        raise HTTPException(HTTPStatus.NOT_FOUND)
    try:
        pixels = read_scan(entry.scan)
    except PartError as error:
        # The quota has just taken it.
        raise HTTPException(HTTPStatus.NOT_FOUND) from error
    return pixels, Result("", Verdict(entry.record.verdict), defects=entry.record.listed_defects(), mask_runs=mask)


def _html(template: str, **values: object) -> Response:
    return HTMLResponse(render("flawline_server.page", template, **values), headers={"Cache-Control": "no-store"})


def _jpeg(picture: bytes) -> Response:
    return Response(picture, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=60"})
