"""Model files of the first release, and running a graph with nothing round it."""

from dataclasses import replace
from pathlib import Path

from flawline_engine.inspection.segmenter import Segmenter, Task
from flawline_engine.model import Model

SAMPLES = Path(__file__).parent / "samples"


class WholeScans:
    """A model's graph on one backend, for scans of `geometry`."""

    def __init__(self, backend, model, geometry=None):
        contract = replace(model.metadata.contract, tileable=False)
        self.segmenter = Segmenter(model.proto, contract, geometry or model.metadata.geometry, backend)
        self.close = self.segmenter.close

    def run(self, scan, threshold):
        return self.segmenter.run(Task.WHOLE_SCAN, scan, threshold)


def altered(model: Model, **metadata):
    return Model.create(model.proto, replace(model.metadata, **metadata))


def sections_of(web, strips):
    """Drives a web as the server does."""
    strips = iter(strips)
    while not web.is_finished:
        if web.is_complete:
            yield web.finish()
        elif web.is_behind:
            web.advance()
        elif strip := next(strips, None):
            web.add(strip)
        else:
            web.end()
