"""All work of classifiers. It has a thread and room of its own, so that no fault or flood in it reaches a verdict."""

import asyncio
import functools
import logging
import math
from collections.abc import Callable, Sequence

from flawline import wire
from flawline.classification import MAX_BATCH, Classification
from flawline.errors import Cause, PartError
from flawline.result import Result
from flawline.scan import Pixels
from flawline.v1 import inspection_pb2 as pb
from flawline_engine.inspection.classifier import Classifier
from flawline_engine.inspection.second_stage import name_defects
from flawline_server.admission import Admission
from flawline_server.metrics import Metrics
from flawline_server.scheduler import Workers

_PATIENCE, _LATEST = 0.1, 0.5
"""A rejected part waits for its names for this share of its deadline, and never beyond that share."""
_CHUNK = 32
_log = logging.getLogger(__name__)


def awaits_names(result: Result) -> bool:
    return bool(result.defects and result.defects[0].kind)


class Naming:
    """Used from the event loop."""

    def __init__(self, inspecting: Workers, metrics: Metrics) -> None:
        self._inspecting, self._metrics = inspecting, metrics
        self.workers, self._admission = Workers(1), Admission("batches")

    async def second_stage(
        self,
        classifier: Classifier | None,
        result: Result,
        cut: Callable[[], Sequence[Pixels]],
        deadline_ms: float,
        elapsed_ms: float = 0,
    ) -> Result:
        """With its defects named if that can be done in time, and otherwise as it came."""
        patience_ms = min(_PATIENCE * deadline_ms, _LATEST * deadline_ms - elapsed_ms)
        if classifier and patience_ms > 0:
            job = self.workers.submit("", 0, lambda: name_defects(classifier, result, cut()))
            try:
                return await asyncio.wait_for(job, patience_ms / 1000)
            except TimeoutError:
                pass
            except Exception as error:
                _log.warning("Part %r: its defects could not be named: %s", result.part_id, error)
        self._metrics.unnamed.labels(result.model).inc()
        return result

    async def classify(self, classifier: Classifier, request: pb.ClassifyRequest, peer: str) -> list[Classification]:
        if len(request.patches) > MAX_BATCH:
            raise PartError(Cause.MALFORMED_SCAN, f"a call takes {MAX_BATCH} patches, got {len(request.patches)}")
        leave, found = self._admission.admit(peer, request.ByteSize()), list[Classification]()
        try:
            for first in range(0, len(request.patches), _CHUNK):
                # Each chunk lets the scans that are waiting have the cores first.
                if self._inspecting.longest_job_s():
                    await self._inspecting.submit(peer, math.inf, lambda: None)
                work = functools.partial(_classify, classifier, request.patches[first : first + _CHUNK])
                found += await self.workers.submit(peer, 0, work)
        finally:
            leave()
        self._metrics.record_patches(classifier.info.name, found)
        return found


def _classify(classifier: Classifier, patches: Sequence[pb.Strip]) -> list[Classification]:
    return classifier.classify([_decoded(patch) for patch in patches])


def _decoded(patch: pb.Strip) -> Pixels | PartError:
    try:
        return wire.decode_strip(patch).grey()
    except PartError as error:
        return error
