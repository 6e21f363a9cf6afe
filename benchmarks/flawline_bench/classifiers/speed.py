"""The runs that measure time. They need the machine to themselves."""

import functools
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from flawline.errors import FlawlineError
from flawline.patches import PATCH_PX
from flawline.scan import CYCLE_S, Pixels
from flawline_bench.accuracy import Figures
from flawline_bench.classifiers import peers
from flawline_bench.classifiers.accuracy import NEU_CLASSES, Runs, examples_in, neu_fold
from flawline_bench.classifiers.tree import TextureTree
from flawline_bench.commands import command_seconds, median_seconds
from flawline_client import Client
from flawline_engine.allocator import keep_freed_memory
from flawline_engine.inspection.classifier import Classifier
from flawline_engine.model import DEMO, Model
from flawline_launcher.processes import running_server
from flawline_launcher.sending import send_whole
from flawline_synth.defects import Kind, add_defect
from flawline_synth.surface import expose, good_surface
from flawline_training.classifiers.networks import Network, convolutions
from flawline_training.classifiers.options import Architecture, ClassifierOptions
from flawline_training.classifiers.train import to_model
from flawline_training.classifiers.validation import train_and_test

BATCHES = 1, 32, 1024
_RUNS, _PARTS, _DEFECTS = 500, 60, 10


def runs(data: Path) -> Runs:
    bodies = {str(architecture): functools.partial(convolutions, architecture) for architecture in Architecture}
    found: Runs = {
        ("speed", name): functools.partial(_one_patch, name, make)
        for name, make in (bodies | {"resnet-18": peers.resnet_18, "densenet-121": peers.densenet_121}).items()
    }
    return found | {
        ("speed", "tree"): functools.partial(_tree, data / "neu"),
        ("speed", "fold"): functools.partial(_one_fold, data / "neu"),
        ("speed", "grpc"): _over_grpc,
        ("speed", "second-stage"): _second_stage,
        ("speed", "commands"): functools.partial(_commands, data),
    }


def _patches(count: int) -> list[Pixels]:
    return list(np.random.default_rng(0).integers(256, size=(count, PATCH_PX, PATCH_PX), dtype=np.uint8))


def _one_patch(name: str, make: Callable[[], peers.Body]) -> Figures:
    """From pixels to the label, through the same export and engine for every network."""
    keep_freed_memory()
    network, patches = Network(*make(), NEU_CLASSES).eval(), _patches(1)
    model = to_model(
        name, name, network, [str(label) for label in range(NEU_CLASSES)], patches, ClassifierOptions(), ()
    )
    with Classifier.open(model) as classifier:
        seconds = median_seconds(lambda: classifier.classify(patches), _RUNS)
        precision = classifier.info.precision
    return {"ms": 1000 * seconds, "weights": sum(p.numel() for p in network.parameters()), "precision": precision}


def _tree(folder: Path) -> Figures:
    *learnt, last = examples_in(folder)
    tree = TextureTree(learnt)
    return {"ms": 1000 * median_seconds(lambda: tree.classify(last.patch), _RUNS)}


def _one_fold(folder: Path) -> Figures:
    fold = neu_fold(folder, 0, contiguous=False)
    return {"seconds": median_seconds(lambda: train_and_test("benchmark", fold, ClassifierOptions()))}


def _over_grpc() -> Figures:
    """Patches a second from one client that waits for each answer, by the size of its batches."""
    figures = {}
    with running_server(DEMO) as server, Client(server.address) as client:
        for count in BATCHES:
            patches, calls = _patches(count), 4 * max(BATCHES) // count
            if error := client.classify(patches)[0].error:
                raise FlawlineError(error)
            started = time.perf_counter()
            for _ in range(calls):
                client.classify(patches)
            figures[str(count)] = calls * count / (time.perf_counter() - started)
    return figures


def _second_stage() -> Figures:
    """The demo with and without its classifier, part by part in turn, at the client."""
    rng = np.random.default_rng(0)
    surface = good_surface(rng)
    scans = {"good": expose(rng, surface)}
    for number in range(_DEFECTS):
        add_defect(rng, surface, list(Kind)[number % len(Kind)], faint=False)
    scans["defective"], figures = expose(rng, surface), dict[str, float]()
    with tempfile.TemporaryDirectory() as folder:
        Model.load(DEMO).with_classifier(None).save(plain := Path(folder) / "plain.onnx")
        with (
            running_server(DEMO, str(plain)) as server,
            Client(server.address, model=plain.stem) as without,
            Client(server.address, model=DEMO) as attached,
        ):
            for name, scan in scans.items():
                added_ms = []
                for number in range(_PARTS):
                    timed = {}
                    for client in (without, attached)[:: 1 if number % 2 else -1]:
                        time.sleep(CYCLE_S / 2)
                        timed[client] = send_whole(client, scan)
                    added_ms.append(timed[attached][1] - timed[without][1])
                figures[f"{name}_added_ms"] = statistics.median(added_ms)
    return figures | {"classified": sum(defect.confidence is not None for defect in timed[attached][0].defects)}


def _commands(data: Path) -> Figures:
    """Seconds for whole commands, with their defaults."""
    neu = data / "neu"
    with tempfile.TemporaryDirectory() as name:
        model = Path(name) / "neu.onnx"
        return {
            "train-classifier": command_seconds("train-classifier", neu, "--out", model),
            "classify-one": command_seconds("classify", examples_in(neu)[0].path, "--model", model, runs=5),
            "classify-all": command_seconds("classify", neu, "--model", model, runs=3),
            "augment": command_seconds("augment", data / "magnetic-tile", "--out", Path(name) / "generated"),
        }
