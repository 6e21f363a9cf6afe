"""Getting results and scans out of the journal."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TextIO

from flawline.errors import FlawlineError, PartError
from flawline.images import check_new_folder, read_scan, write_image
from flawline.result import Verdict
from flawline_server.journal.record import COLUMNS
from flawline_server.journal.store import Entry

_FOLDERS = {Verdict.OK: "train/good", Verdict.NOK: "test/rejected", Verdict.ERROR: "errors"}
_EXPORTED_COLUMNS = COLUMNS[: COLUMNS.index("defects") + 1]
"""Those of format 1. Users' spreadsheets and scripts rely on them, and on their order."""


def as_json(entry: Entry) -> str:
    return json.dumps(_exported(entry) | {"defects": json.loads(entry.record.defects)})


def write_csv(entries: Iterable[Entry], file: TextIO) -> int:
    """Returns the number of rows."""
    writer, rows = csv.writer(file), 0
    writer.writerow(["id", *_EXPORTED_COLUMNS, "scan"])
    for entry in entries:
        writer.writerow(map(_as_cell, _exported(entry).values()))
        rows += 1
    return rows


def _exported(entry: Entry) -> dict[str, object]:
    columns = {name: getattr(entry.record, name) for name in _EXPORTED_COLUMNS}
    return {"id": entry.id, **columns, "scan": str(entry.scan) if entry.scan else None}


def _as_cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and re.match(r"[\t\r\n]|\s*[=+\-@]", value) else value


def write_dataset(entries: Iterable[Entry], folder: Path) -> Counter[str]:
    """Returns how many scans went to each subfolder."""
    check_new_folder(folder)
    kept = [entry for entry in entries if entry.scan]
    if len(models := {entry.record.model for entry in kept}) > 1:
        raise FlawlineError(
            f"these scans are of several models: choose one of {', '.join(sorted(models))} with --model"
        )
    if not kept:
        raise FlawlineError("the journal has kept no scan of these parts")

    def copy(entry: Entry) -> str:
        assert entry.scan
        subfolder = _FOLDERS[Verdict(entry.record.verdict)]
        safe_part_id = re.sub(r"[^A-Za-z0-9-]", "_", entry.record.part_id[:64]).strip("-")
        # Ending in the number, no name can be taken for a mask's.
        name = f"{safe_part_id}_{entry.id}.png"
        try:
            write_image(folder / subfolder / name, read_scan(entry.scan))
        # A running server may drop the scan meanwhile.
        except PartError:
            return "unreadable"
        return subfolder

    with ThreadPoolExecutor(4) as pool:
        return Counter(pool.map(copy, kept))
