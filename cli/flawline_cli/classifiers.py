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
from flawline_training.augmentation.options import GeneratorOptions, GeneratorSize, Method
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


def _check_classes(collection: ExampleSet) -> None:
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
    size: Annotated[
        GeneratorSize, typer.Option(help="Of the generators. The paper's need a GPU.")
    ] = GeneratorSize.SMALL,
    minutes: Annotated[float | None, typer.Option(help="Train each generator for this long.")] = None,
    steps: Annotated[int | None, typer.Option(help="Train each generator for this many batches.")] = None,
    contiguous: Contiguous = False,
    seed: Seed = 0,
    bits: BitsOption = None,
) -> None:
    """Generate more images of each class, for `train-classifier` and `train --defects`."""
    from flawline.images import check_new_folder

    options = GeneratorOptions(tuple(dict.fromkeys(method or ())), count, size, minutes, steps, seed)
    if options.methods:
        if other and Method.CYCLEGAN not in options.methods:
            raise FlawlineError(f"--other is for --method {Method.CYCLEGAN}")
        if labels and Method.PIX2PIX not in options.methods:
            raise FlawlineError(f"--labels is for --method {Method.PIX2PIX}")
    check_new_folder(out)
    import torch  # noqa: F401 - if it is missing, its extra is the one to name

    from flawline_training.augmentation.generate import generate
    from flawline_training.augmentation.inputs import read_labels, surface_patches
    from flawline_training.augmentation.output import AB_KEY, AB_SHEET, CONTACT_SHEET, write_output
    from flawline_training.data.dataset import good_scans
    from flawline_training.data.folds import single_fold

    check_writable(out / AB_KEY)
    real = [example for example in collect_examples(folders, bits, size.side_px).examples if not example.generated]
    if not real:
        raise FlawlineError("there are no usable real images to generate from")
    fold = single_fold(real, seed, contiguous=contiguous)
    options = replace(options, methods=options.methods or tuple(Method.possible(fold.learnt)))
    other_scans = good_scans(other, bits) if other else []
    other_patches = surface_patches(other_scans, size.side_px, seed)
    own_labels = read_labels(labels, size.side_px) if labels else None
    with progress_bar("Generating") as progress:
        made = list(generate(fold.learnt, options, other_patches, own_labels, progress))
    write_output(out, made, fold, (scan.fingerprint for scan in other_scans), seed)
    print(f"Wrote {len(made)} images to {out}, by {', '.join(options.methods)}.")
    print(f"The generators saw {len(fold.learnt)} real patches. The other {len(fold.tested)} are left for testing.")
    print(f"Look at {out / CONTACT_SHEET}. For a blind test, {AB_SHEET} has its key in {AB_KEY}.")
