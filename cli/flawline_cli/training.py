"""The commands that make data and models."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from flawline.errors import FlawlineError
from flawline.metadata import Band
from flawline_cli.arguments import MODEL_HELP, BitsOption, ModelArgument, OutOption, Seed, check_writable
from flawline_cli.terminal import printable, progress_bar
from flawline_training.segmenters.inheritance import Droppable, Given, as_typed, options_of
from flawline_training.segmenters.options import Architecture, SegmenterOptions

_NAMED_SUSPECTS = 20

Dataset = Annotated[Path, typer.Argument(help="A folder of good scans, or one with train/good/.", show_default=False)]
Defects = Annotated[
    Path | None,
    typer.Option(help="Scans with real defects, each with a mask, such as NAME_mask.png beside it."),
]
MinDefectPx = Annotated[float | None, typer.Option(help="Marks this long or longer fail.", show_default="10")]
MinDefectMm = Annotated[float | None, typer.Option(help="The same in mm. Needs --px-per-mm.")]
PxPerMm = Annotated[float | None, typer.Option(help="The scans' scale. Results then give defects in mm too.")]
Ignore = Annotated[
    list[str] | None,
    typer.Option(metavar="BAND", help="Columns or lines not to judge, such as x=:80, x=-80: or y=0:40. Repeatable."),
]


def synth(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.", show_default=False)],
    good: Annotated[int, typer.Option(min=0, help="Scans in each of train/good and test/good.")] = 20,
    defective: Annotated[int, typer.Option(min=0, help="Scans with one defect and its mask.")] = 20,
    seed: Seed = 0,
) -> None:
    """Write synthetic full-size scans of steel rollers, in MVTec AD's layout."""
    from flawline_engine.allocator import keep_freed_memory
    from flawline_synth.parts import write_dataset

    keep_freed_memory()
    total = 2 * good + defective
    with progress_bar("Drawing scans") as progress:
        for done, _ in enumerate(write_dataset(folder, good, defective, seed), 1):
            progress(done / total)
    print(f"Wrote {total} synthetic scans to {folder}")


def preview(
    dataset: Dataset,
    out: Annotated[Path, typer.Option(help="The PNG file to write.")] = Path("preview.png"),
    defects: Defects = None,
    min_defect_px: MinDefectPx = None,
    min_defect_mm: MinDefectMm = None,
    px_per_mm: PxPerMm = None,
    ignore: Ignore = None,
    bits: BitsOption = None,
    seed: Seed = 0,
) -> None:
    """Draw a sheet of the simulated defects that `train` would learn from."""
    from flawline.images import write_image
    from flawline_training.data.dataset import good_scans, labelled_defects
    from flawline_training.segmenters.lean.preview import preview_sheet
    from flawline_training.segmenters.material import Material, geometry_of

    if out.suffix.lower() != ".png":
        raise FlawlineError(f"--out must end in .png, got {out}")
    given = Given(min_defect_px=min_defect_px, min_defect_mm=min_defect_mm, px_per_mm=px_per_mm, ignored=_bands(ignore))
    options, scans = given.over(SegmenterOptions()), good_scans(dataset, bits)
    labelled = labelled_defects(defects, scans[0].bits) if defects else []
    material = Material([scan.pixels for scan in scans], labelled, geometry_of(scans, options), options.min_defect_px)
    write_image(out, preview_sheet(material, seed))
    print(f"Wrote {out}")


def train(
    dataset: Dataset,
    out: OutOption,
    architecture: Annotated[
        Architecture | None,
        typer.Option(help="The network and its recipe.", show_default=SegmenterOptions.architecture),
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(help="Learn for this long, and not to the recipe's schedule.")
    ] = None,
    steps: Annotated[int | None, typer.Option(help="Learn for this many batches.")] = None,
    seed: Seed = 0,
    defects: Defects = None,
    start_from: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help=f"Refine its network, and keep its options and classifier. {MODEL_HELP}"),
    ] = None,
    drop: Annotated[
        list[Droppable] | None, typer.Option(help="Do not keep this from --start-from's model. Repeatable.")
    ] = None,
    false_rejects: Annotated[
        float | None,
        typer.Option(
            help="The share of good parts that may be rejected.", show_default=str(SegmenterOptions.false_rejects)
        ),
    ] = None,
    min_defect_px: MinDefectPx = None,
    min_defect_mm: MinDefectMm = None,
    px_per_mm: PxPerMm = None,
    full_turn: Annotated[
        bool | None,
        typer.Option(
            "--full-turn/--no-full-turn", help="The last line is the first one's neighbour.", show_default=False
        ),
    ] = None,
    ignore: Ignore = None,
    bits: BitsOption = None,
) -> None:
    """Learn a model from good scans, set its threshold, and write it as one ONNX file."""
    from flawline_engine.model import Model

    if drop and not start_from:
        raise FlawlineError("--drop is for --start-from")
    start, dropped = Model.load(start_from) if start_from else None, drop or []
    given = Given(architecture, false_rejects, min_defect_px, min_defect_mm, px_per_mm, full_turn, _bands(ignore), bits)
    options = given.over(options_of(start.metadata, dropped) if start else SegmenterOptions())
    options = replace(options, minutes=minutes, steps=steps, seed=seed)
    check_writable(out)
    import torch  # noqa: F401 - if it is missing, its extra is the one to name

    from flawline_training.data.dataset import good_scans, labelled_defects
    from flawline_training.segmenters import train as training
    from flawline_training.segmenters.calibration import explain

    classifier = start.classifier if start and Droppable.CLASSIFIER not in dropped else None
    if start:
        kept = ", and with its classifier" if classifier else ""
        print(printable(f"Refining {start.name} with {as_typed(options)}{kept}"), file=sys.stderr)
    scans = good_scans(dataset, options.bits)
    options = replace(options, bits=scans[0].bits)
    labelled = labelled_defects(defects, options.bits) if defects else []
    with progress_bar("Training") as progress:
        trained = training.train(out.stem, scans, options, labelled, start, progress)
    trained.model.with_classifier(classifier).save(out)
    if trained.suspects:
        print("These training scans look defective. Remove any that are, and train again:", file=sys.stderr)
        for path, score in trained.suspects[:_NAMED_SUSPECTS]:
            print(f"  {score:.3f}  {path}", file=sys.stderr)
        if unnamed := trained.suspects[_NAMED_SUSPECTS:]:
            print(f"  and {len(unnamed)} with lower scores, which `flawline inspect` lists", file=sys.stderr)
    print(explain(trained.model.metadata.calibration))
    print(f"Wrote {out}")


def calibrate(
    model: ModelArgument,
    out: OutOption,
    good: Annotated[Path | None, typer.Option(help="New good scans, in place of those held out in training.")] = None,
    false_rejects: Annotated[float | None, typer.Option(help="The share of good parts that may be rejected.")] = None,
    threshold: Annotated[float | None, typer.Option(help="Set the threshold to exactly this.")] = None,
    bits: BitsOption = None,
) -> None:
    """Write a model with a new threshold, without retraining."""
    from flawline_engine.model import Model
    from flawline_training.data.dataset import good_scans
    from flawline_training.segmenters.calibration import explain, recalibrated

    if (threshold is None) == (false_rejects is None) and (threshold is not None or good is None):
        raise FlawlineError("give --good, --false-rejects or --threshold. The last two exclude each other")
    if bits and not good:
        raise FlawlineError("--bits is for the files of --good")
    check_writable(out)
    old = Model.load(model)
    scans = good_scans(good, bits or old.metadata.bits) if good else None
    if scans and scans[0].bits != old.metadata.bits:
        old = Model.create(old.proto, replace(old.metadata, bits=scans[0].bits))
    new = recalibrated(old, scans, false_rejects, threshold)
    new.save(out)
    print(explain(new.metadata.calibration))
    print(f"Wrote {out}. The threshold was {old.metadata.calibration.threshold:g}")


def _bands(texts: list[str] | None) -> tuple[Band, ...] | None:
    return tuple(map(Band.parse, texts)) if texts else None
