"""`make soak`: many full-size parts through one server on loopback, with model swaps and injected faults."""

import random
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer

from flawline import wire
from flawline.atomic import write_atomically
from flawline.errors import Cause
from flawline.result import Result, Verdict
from flawline.scan import CYCLE_S, PixelFormat, Pixels, Strip
from flawline.v1 import inspection_pb2 as pb
from flawline_client import Client
from flawline_client.connection import Connection
from flawline_engine.model import DEMO, Model
from flawline_launcher.processes import RunningServer, running_server
from flawline_server.journal.database import DATABASE
from flawline_server.journal.store import Journal, Query
from flawline_synth.capture_faults import FAULTS, changed
from flawline_synth.parts import Split, make_part

_SCANS = 12
_ODDS = {
    "good": 800,
    "defective": 110,
    **dict.fromkeys(("dark", "short", "abandoned", "cut", "interleaved"), 5),
    **dict.fromkeys(("sent again", "old tail"), 8),
    **dict.fromkeys(FAULTS, 4),
    "frozen": 1,
}
_RING = 8
"""The camera's buffers."""
_SWAP_PATIENCE_S = 30


@dataclass
class _Tally:
    kinds: dict[str, str] = field(default_factory=dict)
    answers: Counter[str] = field(default_factory=Counter)
    outcomes: Counter[tuple[str, str]] = field(default_factory=Counter)
    latencies_ms: list[float] = field(default_factory=list)
    memory_mb: list[float] = field(default_factory=list)


class _Camera:
    """Every capture has rows of its own, unless a fault brings back those in one of its buffers."""

    def __init__(self, seed: int, parts: int) -> None:
        self._rng = random.Random(seed)
        self._good, self._defective = (
            [make_part(seed, split, i).pixels for i in range(_SCANS)] for split in (Split.GOOD, Split.DEFECTIVE)
        )
        self._noise = np.random.default_rng(seed).integers(0, 2, self._good[0].size + parts, np.uint8)
        self._ring = deque[Pixels](maxlen=_RING)

    def capture(self, number: int, kind: str) -> Pixels:
        # Faults are put on good parts, which the network would pass.
        surface = self._rng.choice(self._defective if kind == "defective" else self._good)
        scan = np.asarray(cv2.add(surface, self._noise[number:][: surface.size].reshape(surface.shape)), np.uint8)
        if kind == "good":
            self._ring.append(scan)
        elif kind in ("sent again", "old tail"):
            old = np.s_[0 if kind == "sent again" else self._rng.randrange(len(scan)) :]
            return changed(scan, old, self._rng.choice(self._ring)[old])
        return FAULTS[kind](scan) if kind in FAULTS else scan


def main(
    parts: Annotated[int, typer.Option(min=40)] = 20_000,
    swaps: Annotated[int, typer.Option(min=0)] = 200,
    seed: int = 0,
) -> None:
    demo, rng, tally = Model.load(DEMO), random.Random(seed), _Tally()
    versions = [demo.data, Model.create(demo.proto, replace(demo.metadata, name="other")).data]
    camera, kinds = _Camera(seed, parts), ["good", *rng.choices(list(_ODDS), list(_ODDS.values()), k=parts - 1)]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w") as log:
        demo.save(model := Path(folder, "soak.onnx"))
        with (
            running_server(str(model), "--journal-quota-mb", "200", log=log) as server,
            Client(server.address) as client,
        ):
            swapper = threading.Thread(target=_swap, args=(server, model, versions, swaps, parts, tally), daemon=True)
            swapper.start()
            for number, kind in enumerate(kinds):
                if number == parts // 2:
                    (server.journal / DATABASE).rename(Path(folder, DATABASE))
                scan = camera.capture(number, kind)
                tally.kinds[f"part-{number}"], started = kind, time.perf_counter()
                if kind == "interleaved":
                    results = _interleave(server, scan, f"part-{number}")
                else:
                    results = [_send(server, client, kind, scan, f"part-{number}")]
                if kind == "good":
                    tally.latencies_ms.append(1000 * (time.perf_counter() - started))
                for result in results:
                    tally.answers[result.part_id] += 1
                    tally.outcomes[kind, result.cause or result.verdict] += 1
                if number % max(parts // 200, 1) == 0:
                    tally.memory_mb.append(server.metric("process_resident_memory_bytes") / 1e6)
            swapper.join()
            swapped, refused = (server.metric("flawline_model_swaps_total", outcome=o) for o in ("swapped", "refused"))
            server.process.terminate()
            server.process.wait()
            with closing(Journal(server.journal)) as journal:
                journalled = Counter(entry.record.part_id for entry in journal.find(Query()))
    print(f"{parts:,} parts, {swapped:.0f} swaps and {refused:.0f} damaged model files")
    sys.exit(0 if _report(tally, journalled) and swapped == swaps else 1)


def _send(server: RunningServer, client: Client, kind: str, scan: Pixels, part_id: str) -> Result:
    half = len(scan) // 2

    def strips(sender: Client) -> Iterator[Pixels]:
        yield scan[:half]
        if kind == "cut":
            sender.close()
        elif kind == "frozen":
            server.process.send_signal(signal.SIGSTOP)
            threading.Timer(CYCLE_S + 0.1, server.process.send_signal, [signal.SIGCONT]).start()
        match kind:
            case "dark":
                yield scan[half:] // 16
            case "short":
                yield scan[half + 256 :]
            case "abandoned":
                # A flat array makes the client drop the call in the middle of the scan.
                yield scan[0]
            case _:
                yield scan[half:]

    if kind != "cut":
        return client.inspect_strips(strips(client), part_id)
    with Client(server.address) as doomed:
        return doomed.inspect_strips(strips(doomed), part_id)


def _interleave(server: RunningServer, scan: Pixels, part_id: str) -> list[Result]:
    """Its strips alternate with those of another part, whose results are left out."""
    strips = (
        wire.encode_request(
            pb.Strip(part_id=name, last=top + 1024 >= len(scan), replay=True),
            Strip(top, PixelFormat.MONO8, scan[top : top + 1024]),
        )
        for top in range(0, len(scan), 1024)
        for name in (part_id, f"beside {part_id}")
    )
    with closing(Connection(server.address, None)) as connection:
        call = connection.channel.stream_stream(
            f"/{wire.SERVICE}/InspectStream", bytes, pb.InspectStreamResponse.FromString
        )
        return [wire.decode_result(answer.result) for answer in call(strips) if answer.result.part_id == part_id]


def _swap(server: RunningServer, model: Path, versions: list[bytes], swaps: int, parts: int, tally: _Tally) -> None:
    """Spread over the run. Every fifth swap is preceded by half a file."""
    for number in range(1, swaps + 1):
        while len(tally.kinds) < parts * number // (swaps + 1):
            time.sleep(0.05)
        data = versions[number % 2]
        for outcome, contents in (("refused", data[: len(data) // 2]), ("swapped", data))[number % 5 > 0 :]:
            before, limit = (
                server.metric("flawline_model_swaps_total", outcome=outcome),
                time.monotonic() + _SWAP_PATIENCE_S,
            )
            write_atomically(model, contents)
            with suppress(OSError):
                while (
                    server.metric("flawline_model_swaps_total", outcome=outcome) == before and time.monotonic() < limit
                ):
                    time.sleep(0.2)


def _report(tally: _Tally, journalled: Counter[str]) -> bool:
    for (kind, outcome), count in sorted(tally.outcomes.items()):
        print(f"  {kind:<30}{outcome:<18}{count:>7,}")
    outcomes = tally.outcomes.items()
    never_whole = "abandoned", "cut"
    faults = {
        "False OKs": sum(count for (kind, outcome), count in outcomes if kind != "good" and outcome == Verdict.OK),
        "Sound parts lost": sum(
            n for (kind, o), n in outcomes if kind in ("good", "defective") and isinstance(o, Cause)
        ),
        "Parts without exactly one answer": sum(tally.answers[part] != 1 for part in tally.kinds),
        "Parts journalled twice": sum(count > 1 for count in journalled.values()),
        "Whole parts not journalled": sum(p not in journalled for p, k in tally.kinds.items() if k not in never_whole),
    }
    for name, count in faults.items():
        print(f"{name}: {count}")
    flat = True
    for name, values, unit in (("latency", tally.latencies_ms, "ms"), ("memory", tally.memory_mb, "MB")):
        tenth = len(values) // 10
        early, late = statistics.median(values[tenth : 2 * tenth]), statistics.median(values[-tenth:])
        print(f"Median {name}: {early:.1f} {unit} in the second tenth of the run, and {late:.1f} {unit} in the last")
        flat &= late < 1.2 * early
    return flat and not any(faults.values())


if __name__ == "__main__":
    typer.run(main)
