"""The commands that make classifiers and their data."""

import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flawline.errors import FlawlineError
from flawline_cli.arguments import BitsOption, JsonOption, ModelArgument, OutOption, ReportOption, Seed, check_writable
from flawline_cli.classifier_scores import collect_examples, show_scores
from flawline_cli.terminal import printable, progress_bar
from flawline_training.augmentation.options import GeneratorOptions, Method, Size
from flawline_training.classifiers.options import Architecture, Augmentation, ClassifierOptions, Recipe

if TYPE_CHECKING:
    from flawline_training.data.examples import ExampleSet

Folders = Annotated[
    list[Path], typer.Argument(metavar="DIR...", help="Each with a folder for each class.", show_default=False)
]
Contiguous = Annotated[
    bool, typer.Option("--contiguous", help="Keep neighbouring files on one side of a split: they may overlap.")
]


def train_classifier(
    folders: Folders,
    out: OutOption,
    architecture: Annotated[Architecture, typer.Option(help="The network.")] = Architecture.SURFNET,
    recipe: Annotated[Recipe, typer.Option(help="The optimiser and its schedule.")] = Recipe.TUNED,
    augment: Annotated[
        Augmentation, typer.Option(help="`auto` is neural for few masked defects and good/, or else classical.")
    ] = Augmentation.AUTO,
    folds: Annotated[
        int | None,
        typer.Option(min=2, help="Cross-validate, and then learn from all.", show_default="hold out a fifth"),
    ] = None,
    contiguous: Contiguous = False,
    report: ReportOption = None,
    as_json: JsonOption = False,
    minutes: Annotated[float | None, typer.Option(help="Train for this long, in each fold.")] = None,
    steps: Annotated[int | None, typer.Option(help="Train each network for this many batches.")] = None,
    min_confidence: Annotated[
        float, typer.Option(help='Under this, a patch is "unknown".')
    ] = ClassifierOptions.min_confidence,
    seed: Seed = 0,
    bits: BitsOption = None,
) -> None:
    """Learn to name defects from a folder for each class, test the classifier, and write it as one ONNX file."""
    options = ClassifierOptions(architecture, recipe, augment, minutes, steps, seed, min_confidence, bits)
    check_writable(out, report)
    import torch  # noqa: F401 - if it is missing, its extra is the one to name

    from flawline_training.classifiers.validation import plan_cross_validation, plan_single_fold, run_plan

    collection = collect_examples(folders, bits)
    _check_classes(collection)
    if folds:
        plan = plan_cross_validation(collection.examples, folds, seed, contiguous=contiguous, seen=collection.seen)
    else:
        plan = plan_single_fold(collection.examples, seed, contiguous=contiguous, seen=collection.seen)
    # Every fold would repeat which backend it runs on.
    logging.getLogger("flawline_engine").setLevel(logging.WARNING)
    with progress_bar("Training") as progress:
        model, predictions = run_plan(out.stem, plan, replace(options, bits=collection.bits), progress)
    model.save(out)
    title = f"{out.stem}: {architecture}"
    show_scores(model, title, plan.description, predictions, collection.dropped, report, as_json)
    typer.echo(f"Wrote {out}", err=as_json)


def _check_classes(collection: "ExampleSet") -> None:
    counts = Counter(example.label for example in collection.examples)
    listed = ", ".join(f"{label} {count}" for label, count in sorted(counts.items()))
    if len(counts) < 2:
        raise FlawlineError(f"a classifier needs usable images of two or more classes, got {listed or 'none'}")
    typer.echo(
        printable(f"Balancing {len(counts)} classes, so that each is shown as often. Patches: {listed}"), err=True
    )


def attach(
    model: ModelArgument,
    classifier: Annotated[str, typer.Argument(help="A file that `train-classifier` wrote.", show_default=False)],
    out: OutOption,
) -> None:
    """Write a segmenter with a classifier inside it, which names the defects of each rejected part."""
    from flawline_engine.inspection.classifier import Classifier
    from flawline_engine.model import ClassifierModel, Model

    check_writable(out)
    segmenter, attached = Model.load(model), ClassifierModel.load(classifier)
    Classifier.open(attached).close()
    segmenter.with_classifier(attached).save(out)
    print(printable(f"Wrote {out}, with the kinds {', '.join(attached.metadata.labels)}"))


def augment(
    folders: Folders,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.", show_default=False)],
    method: Annotated[
        list[Method] | None, typer.Option(help="Repeatable.", show_default="all, and pix2pix only with masks")
    ] = None,
    count: Annotated[int, typer.Option(max=5000, help="Images for each class and method.")] = GeneratorOptions.count,
    other: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Good images of a second surface, for CycleGAN to translate to and from."),
    ] = None,
    labels: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Your own labels for pix2pix, as KIND/NAME.png, drawn like masks."),
    ] = None,
    size: Annotated[Size, typer.Option(help="Of the generators. The paper's need a GPU.")] = Size.SMALL,
    minutes: Annotated[float | None, typer.Option(help="Train each generator for this long.")] = None,
    steps: Annotated[int | None, typer.Option(help="Train each generator for this many batches.")] = None,
    contiguous: Contiguous = False,
    seed: Seed = 0,
    bits: BitsOption = None,
) -> None:
    """Generate more images of each class, for `train-classifier` and `train --defects`."""
    from flawline.images import check_new_folder

    options = GeneratorOptions(tuple(dict.fromkeys(method or ())), count, size, minutes, steps, seed)
    check_new_folder(out)
    import torch  # noqa: F401 - if it is missing, its extra is the one to name

    from flawline_training.augmentation import folders as files
    from flawline_training.augmentation.generate import generate
    from flawline_training.data.dataset import good_scans
    from flawline_training.data.folds import single_fold

    check_writable(out / files.AB_KEY)
    real = [example for example in collect_examples(folders, bits, size.side_px).examples if not example.generated]
    if not real:
        raise FlawlineError("there are no usable real images to generate from")
    split, scans = single_fold(real, seed, contiguous=contiguous), good_scans(other, bits) if other else []
    options = replace(options, methods=options.methods or tuple(Method.possible(split.learnt)))
    for name, given, needed in (("--other", other, Method.CYCLEGAN), ("--labels", labels, Method.PIX2PIX)):
        if given and method and needed not in method:
            raise FlawlineError(f"{name} is for --method {needed}")
    drawn = files.read_labels(labels, size.side_px) if labels else None
    with progress_bar("Generating") as progress:
        made = list(generate(split.learnt, options, files.surface_patches(scans, size.side_px, seed), drawn, progress))
    files.write_output(out, made, split, (scan.fingerprint for scan in scans), seed)
    print(f"Wrote {len(made)} images to {out}, by {', '.join(options.methods)}.")
    print(f"The generators saw {len(split.learnt)} real patches. The other {len(split.tested)} are left for testing.")
    print(f"Look at {out / files.CONTACT_SHEET}. For a blind test, {files.AB_SHEET} has its key in {files.AB_KEY}.")
