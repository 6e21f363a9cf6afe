"""From good scans to a checked, calibrated model."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from flawline.errors import FlawlineError
from flawline.metadata import Calibration, Geometry, Metadata
from flawline.scan import fingerprint
from flawline_engine.allocator import keep_freed_memory
from flawline_engine.capture.limits import learn_limits
from flawline_engine.graph.segmenter import BORDER_PX, MULTIPLE_PX, Processing
from flawline_engine.inspection.self_test import known_scan
from flawline_engine.model import Model
from flawline_training.data.dataset import Scan, geometry_of
from flawline_training.schedule import Progress, Schedule
from flawline_training.segmenters.calibration import MIN_SCANS, calibrate, score_scans
from flawline_training.segmenters.export import check_parity, export, restore
from flawline_training.segmenters.holdout import hold_out
from flawline_training.segmenters.known_answer import make_known_answer
from flawline_training.segmenters.lean import recipe as lean_recipe
from flawline_training.segmenters.material import Labelled, Material
from flawline_training.segmenters.networks import Lean, Network, Paper
from flawline_training.segmenters.options import Architecture, SegmenterOptions
from flawline_training.segmenters.outliers import usable_for_training
from flawline_training.segmenters.paper import recipe as paper_recipe

MIN_GOOD_SCANS = 2 * MIN_SCANS
_LEAN_SECONDS = 255
"""The default schedule is cut short on a slow machine, so that the whole command stays within five minutes."""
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
    processing = _processing(options, geometry)
    seen = set(start.metadata.trained_on if start else ()).union(*{labelled.sources for labelled in defective})
    learnt, held_out = hold_out(rng, scans, seen)
    _log.info("Learning from %d good scans, and holding out %d to set the threshold", len(learnt), len(held_out))
    material = Material([scan.pixels for scan in learnt], defective, geometry, options.min_defect_px)
    network = _fit(material, options, rng, restore(start) if start else None, progress)

    graph = export(network, processing)
    typical = sorted(learnt, key=lambda scan: scan.pixels.mean())[len(learnt) // 2].pixels
    answer = make_known_answer(network, processing, geometry, typical, options.min_defect_px)
    for pixels in (held_out[0].pixels, known_scan(answer.good_patch, answer.defective_patch, geometry)):
        check_parity(graph, network, processing, geometry, pixels, answer.threshold)

    seen.update(scan.fingerprint for scan in learnt)
    seen.update(fingerprint(labelled.pixels) for labelled in defective)
    metadata = Metadata(
        name=name,
        architecture=options.architecture,
        geometry=geometry,
        calibration=Calibration(0.5, None, ()),
        exposure=exposure,
        known_answer=answer,
        min_defect_px=options.min_defect_px,
        blur_px=processing.sigma_px,
        bits=options.bits,
        trained_on=tuple(sorted(seen)),
        calibrated_on=tuple(scan.fingerprint for scan in held_out),
        capture=capture,
    )
    scored = [*held_out, *learnt]
    scores = score_scans(Model.create(graph, metadata), scored)
    calibration = calibrate(scores[: len(held_out)], options.false_rejects, answer)
    suspects = [(scan.path, score) for scan, score in zip(scored, scores, strict=True) if score > calibration.threshold]
    model = Model.create(graph, replace(metadata, calibration=calibration))
    return Trained(model, sorted(suspects, key=lambda suspect: -suspect[1]))


def _processing(options: SegmenterOptions, geometry: Geometry) -> Processing:
    lean = options.architecture is Architecture.LEAN
    # The paper's blur is what lets small marks pass. The lean network has learnt to, and more blur would hide lines.
    sigma_px = min(0.3 * options.min_defect_px, 3) if lean else options.min_defect_px / 5
    processing = Processing(lean, sigma_px, options.full_turn, options.ignored)
    if options.full_turn and geometry.lines.min < (fewest := processing.top_lines + MULTIPLE_PX + BORDER_PX):
        raise FlawlineError(f"--full-turn needs scans of well over {fewest} lines")
    return processing


def _fit(
    material: Material, options: SegmenterOptions, rng: np.random.Generator, start: Network | None, progress: Progress
) -> Network:
    seconds = options.minutes and 60 * options.minutes
    if options.architecture is Architecture.PAPER:
        assert not isinstance(start, Lean)
        return paper_recipe.train_paper(
            material, Schedule(seconds, options.steps or paper_recipe.STEPS, progress), rng, start
        )
    assert not isinstance(start, Paper)
    schedule = Schedule.chosen(options.minutes, options.steps, Schedule(_LEAN_SECONDS, lean_recipe.STEPS, progress))
    return lean_recipe.train_lean(material, schedule, rng, start)
