"""Feeding strips from a frame grabber's callback. `simulated_grabber` stands in for the camera's SDK.

Usage: python frame_grabber.py HOST:PORT
"""

import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator

import numpy as np

from flawline.scan import Pixels
from flawline_client import Client
from flawline_synth.parts import Split, make_part

PARTS, STRIP_LINES = 4, 128


def simulated_grabber(on_strip: Callable[[Pixels, bool], None]) -> None:
    """Like a real one, it calls from its own thread, with one buffer that it then fills again."""
    scans = [make_part(1, Split.DEFECTIVE if number % 2 else Split.GOOD, number).pixels for number in range(PARTS)]
    buffer = np.empty((STRIP_LINES, scans[0].shape[1]), np.uint8)
    for scan in scans:
        for top in range(0, len(scan), STRIP_LINES):
            lines = min(STRIP_LINES, len(scan) - top)
            buffer[:lines] = scan[top : top + lines]
            time.sleep(0.5 * lines / len(scan))
            on_strip(buffer[:lines], top + lines == len(scan))


def main(address: str) -> None:
    inbox: queue.SimpleQueue[tuple[Pixels, bool]] = queue.SimpleQueue()

    def on_strip(lines: Pixels, last: bool) -> None:
        # A callback must return at once, and the buffer is the grabber's.
        inbox.put((lines.copy(), last))

    def scan(first: tuple[Pixels, bool]) -> Iterator[Pixels]:
        lines, last = first
        yield lines
        while not last:
            lines, last = inbox.get(timeout=2)
            yield lines

    threading.Thread(target=simulated_grabber, args=[on_strip], daemon=True).start()
    with Client(address, line="example") as client:
        for number in range(PARTS):
            # With a PLC, call `gateway.deliver(scan(inbox.get()))` here.
            result = client.inspect_strips(scan(inbox.get()), part_id=f"part-{number}")
            print(result.part_id, result.verdict, result.error or "")


if __name__ == "__main__":
    main(sys.argv[1])
