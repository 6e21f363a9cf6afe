"""All work of classifiers. It has a thread and room of its own, so that no fault or flood in it reaches a verdict."""

import asyncio
import functools
import math
from collections.abc import Sequence
from contextlib import suppress

from flawline import wire
from flawline.classification import MAX_BATCH, Classification
from flawline.errors import Cause, PartError
from flawline.result import Result
from flawline.scan import Pixels
from flawline.v1 import inspection_pb2 as pb
from flawline_engine.inspection.classifier import Classifier
from flawline_engine.inspection.second_stage import Judged, name_defects
from flawline_server.admission import Admission
from flawline_server.jobs import Job
from flawline_server.metrics import Metrics
from flawline_server.scheduler import Scheduler

_PATIENCE, _LATEST = 0.1, 0.5
"""A rejected part waits for its names for this share of its deadline, and never beyond that share."""
_CHUNK = 32


class ClassifierQueue:
    """Used from the event loop."""

    def __init__(self, inspecting: Scheduler, metrics: Metrics) -> None:
        self._inspecting, self._metrics = inspecting, metrics
        self._scheduler, self._admission = Scheduler(workers=1), Admission("batches")

    async def name(self, classifier: Classifier | None, judged: Judged, job: Job) -> Result:
        """The result with its defects named if that can be done in time, and otherwise as it came."""
        result = judged.result
        patience_ms = min(_PATIENCE * job.deadline_ms, _LATEST * job.deadline_ms - job.elapsed_ms())
        if classifier and patience_ms > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(patience_ms / 1000):
                    result = await self._scheduler.submit("", 0, functools.partial(name_defects, classifier, judged))
        if result is judged.result:
            self._metrics.unnamed.labels(result.model).inc()
        return result

    def close(self, patience_s: float) -> bool:
        """Whether its thread has ended."""
        return self._scheduler.close(patience_s)

    async def classify(self, classifier: Classifier, request: pb.ClassifyRequest, peer: str) -> list[Classification]:
        if len(request.patches) > MAX_BATCH:
            raise PartError(Cause.MALFORMED_SCAN, f"a call takes {MAX_BATCH} patches, got {len(request.patches)}")
        # Asked of the whole request, ByteSize serialises it again, and holds up every line for seven times as long.
        size = sum(patch.ByteSize() for patch in request.patches)
        leave, found = self._admission.admit(peer, size), list[Classification]()
        try:
            for first in range(0, len(request.patches), _CHUNK):
                # Each chunk lets the scans that are waiting have the cores first.
                if self._inspecting.longest_job_s():
                    await self._inspecting.submit(peer, math.inf, lambda: None)
                work = functools.partial(_classify, classifier, request.patches[first : first + _CHUNK])
                found += await self._scheduler.submit(peer, 0, work)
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
