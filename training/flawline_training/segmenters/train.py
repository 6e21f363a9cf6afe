"""From good scans to a checked, calibrated model."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from flawline.errors import FlawlineError
from flawline.metadata import Calibration, Metadata, Origin
from flawline.scan import fingerprint, with_channels
from flawline_engine.allocator import keep_freed_memory
from flawline_engine.capture.limits import learn_limits
from flawline_engine.graph.segmenter import turn_rows
from flawline_engine.model import Model
from flawline_training.data.dataset import Labelled, Scan
from flawline_training.schedule import Progress
from flawline_training.segmenters.calibration import MIN_SCANS, calibrate, score_scans
from flawline_training.segmenters.design import Design
from flawline_training.segmenters.export import checked_export
from flawline_training.segmenters.holdout import hold_out
from flawline_training.segmenters.lean.design import LeanDesign
from flawline_training.segmenters.material import Material, geometry_of
from flawline_training.segmenters.options import Architecture, SegmenterOptions
from flawline_training.segmenters.outliers import usable_for_training
from flawline_training.segmenters.paper.design import PaperDesign

DESIGNS: dict[str, type[Design[Any]]] = {Architecture.LEAN: LeanDesign, Architecture.PAPER: PaperDesign}
MIN_GOOD_SCANS = 2 * MIN_SCANS
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    model: Model
    suspects: list[tuple[Path, float]]
    """The good scans that the model rejects, with their scores, the highest first."""


def train(
    name: str,
    scans: Sequence[Scan],
    options: SegmenterOptions,
    defective: Sequence[Labelled] = (),
    start: Model | None = None,
    progress: Progress = lambda _: None,
) -> Trained:
    if len(scans) >= MIN_GOOD_SCANS:
        scans = usable_for_training(scans, options)
    if len(scans) < MIN_GOOD_SCANS:
        raise FlawlineError(
            f"training needs at least {MIN_GOOD_SCANS} different good scans, and 20 or more are better: "
            f"{scans[0].path.parent} has {len(scans)}"
        )
    if start and start.metadata.architecture != options.architecture:
        raise FlawlineError(f"{start.name} is a {start.metadata.architecture} model: set --architecture to that")
    keep_freed_memory()
    torch.manual_seed(options.seed)
    rng = np.random.default_rng(options.seed)
    geometry = geometry_of(scans, options)
    exposure, capture = learn_limits((scan.pixels for scan in scans), geometry)
    design = DESIGNS[options.architecture](geometry, options)
    contract = design.contract
    if options.full_turn and geometry.lines.min <= (fewest := turn_rows(contract, geometry) + contract.stride_px):
        raise FlawlineError(f"--full-turn needs scans of well over {fewest} lines")
    seen = set(start.metadata.trained_on if start else ()).union(*{labelled.sources for labelled in defective})
    learnt, held_out = hold_out(rng, scans, seen)
    _log.info("Learning from %d good scans, and holding out %d to set the threshold", len(learnt), len(held_out))
    material = Material([scan.pixels for scan in learnt], defective, geometry, options.min_defect_px)
    network = design.fit(material, rng, design.restore(start.proto) if start else None, progress)

    typical = sorted(learnt, key=lambda scan: scan.pixels.mean())[len(learnt) // 2].pixels
    typical, unseen = (with_channels(pixels, contract.channels) for pixels in (typical, held_out[0].pixels))
    graph, answer = checked_export(design, network, typical, unseen)

    seen.update(scan.fingerprint for scan in learnt)
    seen.update(fingerprint(labelled.pixels) for labelled in defective)
    metadata = Metadata(
        name=name,
        architecture=options.architecture,
        contract=contract,
        geometry=geometry,
        calibration=Calibration(0.5, None, ()),
        exposure=exposure,
        known_answer=answer,
        min_defect_px=options.min_defect_px,
        blur_px=design.blur_px,
        bits=options.bits,
        trained_on=tuple(sorted(seen)),
        calibrated_on=tuple(scan.fingerprint for scan in held_out),
        capture=capture,
        origin=Origin(parent_sha256=start.sha256 if start else None),
    )
    scored = [*held_out, *learnt]
    scores = score_scans(Model.create(graph, metadata), scored)
    calibration = calibrate(scores[: len(held_out)], options.false_rejects, answer, contract.tolerance)
    suspects = [(scan.path, score) for scan, score in zip(scored, scores, strict=True) if score > calibration.threshold]
    model = Model.create(graph, replace(metadata, calibration=calibration))
    return Trained(model, sorted(suspects, key=lambda suspect: -suspect[1]))
