"""Getting results and scans out of the journal."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from pathlib import Path
from typing import TextIO

from flawline.errors import FlawlineError, PartError
from flawline.images import check_new_folder, read_scan, write_image
from flawline.result import Verdict
from flawline_server.journal.record import COLUMNS
from flawline_server.journal.store import Entry

_FOLDERS = {Verdict.OK: "train/good", Verdict.NOK: "test/rejected", Verdict.ERROR: "errors"}


def write_csv(entries: Iterable[Entry], file: TextIO) -> int:
    """Returns the number of rows."""
    writer, rows = csv.writer(file), 0
    writer.writerow(["id", *COLUMNS, "scan"])
    for entry in entries:
        writer.writerow([entry.id, *map(_as_cell, astuple(entry.record)), _as_cell(str(entry.scan or ""))])
        rows += 1
    return rows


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
        # Ending in the number, no name can be taken for a mask's.
        name = f"{re.sub(r'[^A-Za-z0-9-]', '_', entry.record.part_id[:64]).strip('-')}_{entry.id}.png"
        try:
            write_image(folder / subfolder / name, read_scan(entry.scan))
        # A running server may drop the scan meanwhile.
        except PartError:
            return "unreadable"
        return subfolder

    with ThreadPoolExecutor(4) as pool:
        return Counter(pool.map(copy, kept))
