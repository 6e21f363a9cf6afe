"""`make capture`: which faults of capture the checks refuse on each surface, with no network, and what they cost."""

import logging
import os
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from flawline.images import find_images, read_scan
from flawline.metadata import Geometry
from flawline.scan import Pixels, to_grey
from flawline_engine.allocator import keep_freed_memory
from flawline_engine.capture.checks import Checks, Limits
from flawline_engine.capture.derived import limits_of
from flawline_engine.capture.limits import learn_limits
from flawline_engine.capture.measuring import measure
from flawline_engine.capture.recent import RecentRows, Sender
from flawline_engine.model import DEMO, Model
from flawline_synth.capture_faults import FAULTS, dimmed, noisy
from flawline_synth.parts import Split, make_part
from flawline_training.data.dataset import good_scans
from flawline_training.segmenters.material import geometry_of
from flawline_training.segmenters.options import SegmenterOptions
from flawline_training.segmenters.outliers import usable_for_training

SURFACES = "kolektor", "magnetic-tile", "rail", "screw", "plate", "fabric"
_SYNTHETIC_SCANS, _TIMED = 40, 200


@dataclass(frozen=True)
class Surface:
    geometry: Geometry
    limits: Limits
    good: Sequence[Pixels]
    """Test scans, from which the limits were not learnt."""

    @classmethod
    def learn(cls, dataset: Path) -> Surface:
        scans = usable_for_training(good_scans(dataset), SegmenterOptions())
        geometry = geometry_of(scans, SegmenterOptions())
        good = [to_grey(read_scan(path)) for path in find_images(dataset / "test" / "good")]
        return cls(geometry, Limits(*learn_limits((scan.pixels for scan in scans), geometry)), good)

    def refuses(self, scan: Pixels, sender: Sender | None = None) -> bool:
        return bool(Checks(measure(scan, self.geometry), self.limits, sender).refusal())


def main(data: Path) -> None:
    keep_freed_memory()
    logging.disable(logging.WARNING)
    metadata = Model.load(DEMO).metadata
    synthetic = [make_part(0, Split.GOOD, index).pixels for index in range(_SYNTHETIC_SCANS)]
    demo = Surface(metadata.geometry, Limits(*limits_of(metadata)), synthetic)
    surfaces = {"demo (synthetic)": demo} | {name: Surface.learn(data / name) for name in SURFACES}
    print("| Refused |", " | ".join(surfaces), "|\n|", "--- | " * (1 + len(surfaces)))
    print("| Good test scans |", " | ".join(str(len(surface.good)) for surface in surfaces.values()), "|")
    for name, spoil in {"As they are": lambda scan: scan, "Lamp 25 % dimmer": dimmed, **FAULTS}.items():
        refused = (sum(surface.refuses(spoil(scan)) for scan in surface.good) for surface in surfaces.values())
        print(f"| {name} |", " | ".join(map(str, refused)), "|", flush=True)
    print(f"\nAll checks of one full scan, with a full memory of earlier parts: {_median_ms(demo):.2f} ms")


def _median_ms(surface: Surface) -> float:
    recent, times_ms = RecentRows(), []
    noise = noisy(np.ones((len(surface.good[0]) + _TIMED, surface.good[0].shape[1]), np.uint8), 0.5)
    for number in range(_TIMED):
        scan = surface.good[number % len(surface.good)] + noise[number : number - _TIMED]
        started = time.perf_counter()
        surface.refuses(scan, Sender(recent, str(number), str(number)))
        times_ms.append(1000 * (time.perf_counter() - started))
    return statistics.median(times_ms[_TIMED // 2 :])


if __name__ == "__main__":
    main(Path(os.environ["FLAWLINE_DATA"]))
