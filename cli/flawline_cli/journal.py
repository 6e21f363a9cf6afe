"""The commands that read the journal, and take records out of it."""

import datetime
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flawline.errors import FlawlineError
from flawline.result import Verdict
from flawline_cli.arguments import DEFAULT_JOURNAL, JournalOption, JsonOption
from flawline_cli.terminal import print_table

if TYPE_CHECKING:
    from flawline_server.journal.store import Entry

_LISTED = 50
_UNTIL = typer.Option(
    metavar="TIME",
    parser=datetime.datetime.fromisoformat,
    help="Only records before this. ISO 8601. Local, unless it names a zone.",
    show_default=False,
)


def journal(
    part_id: Annotated[str | None, typer.Argument(help="Only this part.", show_default=False)] = None,
    journal: JournalOption = DEFAULT_JOURNAL,
    line: Annotated[str | None, typer.Option(help="Only this line's parts.")] = None,
    model: Annotated[str | None, typer.Option(help="Only this model's parts.")] = None,
    verdict: Annotated[Verdict | None, typer.Option(case_sensitive=False, help="Only this verdict.")] = None,
    since: Annotated[
        datetime.datetime | None,
        typer.Option(
            metavar="TIME", parser=datetime.datetime.fromisoformat, help="ISO 8601. Local, unless it names a zone."
        ),
    ] = None,
    until: Annotated[
        datetime.datetime | None,
        typer.Option(metavar="TIME", parser=datetime.datetime.fromisoformat, help="Before this."),
    ] = None,
    latest: Annotated[
        int | None, typer.Option(min=1, help="Only so many.", show_default=f"{_LISTED} in a table")
    ] = None,
    as_json: JsonOption = False,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the results to this new file.")] = None,
    dataset: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the kept scans as a DATASET.")] = None,
) -> None:
    """Find parts in the journal, and export their results or scans. Exits with 1 if there is none to list."""
    from flawline_server.journal import export as journal_export
    from flawline_server.journal.store import Journal, Query

    query = Query(part_id, line, model, verdict, since, until)
    with _database_faults(f"read the journal in {journal}"), closing(Journal(journal)) as reader:
        if csv:
            # Without the byte order mark, Excel misreads accents.
            with csv.open("x", encoding="utf-8-sig", newline="") as file:
                print(f"Wrote {journal_export.write_csv(reader.find(query, latest), file)} results to {csv}")
        if dataset:
            for subfolder, count in sorted(journal_export.write_dataset(reader.find(query, latest), dataset).items()):
                print(f"{count:>6}  {subfolder}")
            print(f"Wrote {dataset}. These are the model's own verdicts: look through them before you train.")
        if csv or dataset:
            return
        if not next(reader.find(query, 1), None):
            typer.echo("The journal has no such part", err=True)
            raise typer.Exit(1)
        if as_json:
            for entry in reader.find(query, latest):
                print(journal_export.as_json(entry))
        else:
            header = ["Time (UTC)", "Part", "Line", "Verdict", "Model", "Scan or cause", "Score", "Threshold"]
            print_table([header, *map(_as_row, reader.find(query, latest or _LISTED))], text_columns=6)


def archive(
    destination: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder.", show_default=False)],
    journal: JournalOption = DEFAULT_JOURNAL,
    until: Annotated[datetime.datetime | None, _UNTIL] = None,
    prune: Annotated[bool, typer.Option("--prune", help="Then delete from the journal what was copied.")] = False,
) -> None:
    """Copy records and their scans to a new journal. The server can keep running."""
    from flawline_server.journal import archive as journal_archive

    with _database_faults(f"copy the journal in {journal} to {destination}"):
        print(f"Copied {journal_archive.archive(journal, destination, until)} to {destination}")
    if prune:
        with _database_faults(f"prune the journal in {journal}"):
            print(f"Deleted {journal_archive.prune_archived(journal, destination)} from {journal}")


def prune(until: Annotated[datetime.datetime, _UNTIL], journal: JournalOption = DEFAULT_JOURNAL) -> None:
    """Delete old records and their scans for good. The server can keep running."""
    from flawline_server.journal import archive as journal_archive

    if until.astimezone() > datetime.datetime.now().astimezone():
        raise FlawlineError(f"--until {until.isoformat()} is in the future, so it would delete every record")
    with _database_faults(f"prune the journal in {journal}"):
        print(f"Deleted {journal_archive.prune(journal, until)} from {journal}")


@contextmanager
def _database_faults(task: str) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise FlawlineError(f"cannot {task}: {error}") from error


def _as_row(entry: Entry) -> list[str]:
    record = entry.record
    model = f"{record.model} {record.model_sha256[:12]}"
    notes = " ".join(str(note) for note in (record.cause, entry.scan) if note)
    scores = ["-" if value is None else f"{value:.3f}" for value in (record.score, record.threshold)]
    return [record.time, record.part_id, record.line, record.verdict, model, notes, *scores]
