"""One row of the journal."""

import datetime
import hashlib
import json
from dataclasses import dataclass, fields
from typing import Any, Self

from flawline.result import Defect, Result

UNCONFIRMED = "unconfirmed"
"""The cause in a record that waits to be corrected by its gateway's report."""
_LISTED_DEFECTS = 100


@dataclass(frozen=True)
class Record:
    time: str
    part_id: str
    line: str
    verdict: str
    score: float | None
    threshold: float | None
    model: str
    model_sha256: str
    backend: str
    latency_ms: float | None
    cause: str | None
    error: str | None
    defect_count: int
    defects: str
    """JSON: the strongest hundred."""
    bin: str | None = None
    recipe: str | None = None
    trigger_id: str | None = None
    """Shared by a part's record and those of its views."""
    view_name: str | None = None
    """Only a view has one, and a view does not count as a part."""
    expected: str | None = None
    """The verdict or bin that a master part must get. Such a check does not count in the yield."""

    @classmethod
    def of(cls, result: Result, line: str, time: datetime.datetime) -> Self:
        listed = [_values_of(defect) for defect in result.defects[:_LISTED_DEFECTS]]
        # SQLite stores NaN as NULL.
        return cls(
            time=timestamp(time),
            part_id=result.part_id,
            line=line,
            verdict=result.verdict,
            score=result.score,
            threshold=result.threshold,
            model=result.model,
            model_sha256=result.model_sha256,
            backend=result.backend,
            latency_ms=result.timings_ms.get("total"),
            cause=result.cause,
            error=result.error,
            defect_count=result.defect_count,
            defects=json.dumps(listed),
        )

    def listed_defects(self) -> tuple[Defect, ...]:
        return tuple(_defect_from(values) for values in json.loads(self.defects))

    def signature(self) -> str:
        """Tells it from the records of any journal, whatever their ids. A correction does not change it."""
        return hashlib.sha256(json.dumps([self.time, self.part_id, self.line]).encode()).hexdigest()[:16]


COLUMNS = tuple(field.name for field in fields(Record))


def timestamp(time: datetime.datetime) -> str:
    """UTC, in a form that sorts as text. A time with no zone is local."""
    return time.astimezone(datetime.UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _values_of(defect: Defect) -> dict[str, object]:
    return {name: value for name, value in vars(defect).items() if value is not None}


def _defect_from(values: dict[str, Any]) -> Defect:
    """A later release may say more about a defect, in the same format."""
    return Defect(**{field.name: values[field.name] for field in fields(Defect) if field.name in values})
