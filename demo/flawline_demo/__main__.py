"""`make demo`: a server, a line of freshly drawn synthetic parts, and pictures of what it found.

usage: python -m flawline_demo FOLDER [SEED]
"""

import secrets
import statistics
import sys
import time
from pathlib import Path

from flawline.images import write_image
from flawline.result import Verdict
from flawline.scan import CYCLE_S, TARGET_S
from flawline_client import Client
from flawline_launcher.processes import running_server
from flawline_launcher.sending import send_whole
from flawline_reports.overlay import draw_overlay
from flawline_synth.parts import Split, make_part

_PARTS = 16
_DEADLINE_MS = 30_000
"""On a slow machine, the table is to show the latency and not an error."""


def main(folder: Path, seed: int) -> None:
    print(f"Drawing {_PARTS} synthetic rollers with the seed {seed}", flush=True)
    parts = [make_part(seed, Split.DEFECTIVE if index % 2 else Split.GOOD, index // 2) for index in range(_PARTS)]
    results, latencies_ms, wrong = [], [], 0
    with running_server("demo") as server, Client(server.address, deadline_ms=_DEADLINE_MS) as client:
        print(f"\n{'Part':<10}{'Truth':<17}{'Verdict':<8}{'Score':>6}{'Defects':>9}{'Latency':>10}  Kind")
        for number, part in enumerate(parts, 1):
            time.sleep(CYCLE_S)
            result, latency_ms = send_whole(client, part.pixels, f"roller-{number:02d}")
            results.append(result)
            latencies_ms.append(latency_ms)
            wrong += (result.verdict is Verdict.OK) != (part.kind is None)
            truth = f"{'faint ' if part.faint else ''}{part.kind or 'good'}"
            figures = f"{result.score:>6.3f}{result.defect_count:>9}{latency_ms:>7.1f} ms"
            kind = f"  {result.defects[0].caption()}" if result.defects else ""
            print(f"{result.part_id:<10}{truth:<17}{result.verdict:<8}{figures}{kind}", flush=True)
    for part, result in zip(parts, results, strict=True):
        write_image(folder / f"{result.part_id}.jpg", draw_overlay(part.pixels, result))
    named = sum(d.kind == part.kind for part, result in zip(parts, results, strict=True) for d in result.defects[:1])
    print(f"\n{_PARTS - wrong} of {_PARTS} verdicts are right, and {named} of {_PARTS // 2} kinds.", end=" ")
    print(f"The median latency is {statistics.median(latencies_ms):.1f} ms, against {1000 * TARGET_S:g} ms.")
    print(f"The overlays are in {folder}")
    if any(part.kind and result.verdict is Verdict.OK for part, result in zip(parts, results, strict=True)):
        sys.exit("A defective part was passed")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else secrets.randbelow(10**6))
