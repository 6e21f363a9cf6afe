"""A synthetic production line that runs until it is stopped, so that the dashboards have something to show."""

import itertools
import random
import sys
import time

from flawline.errors import FlawlineError
from flawline.scan import CYCLE_S
from flawline_client import Client
from flawline_launcher.sending import send_at_camera_pace
from flawline_synth.parts import Split, make_part

_SCANS, _DEFECTIVE_SHARE, _DARK_SHARE = 12, 0.03, 0.002


def main(address: str, line: str) -> None:
    good, defective = (
        [make_part(0, split, i).pixels for i in range(_SCANS)] for split in (Split.GOOD, Split.DEFECTIVE)
    )
    with Client(address, line=line, replay=True) as client:
        for number in itertools.count(1):
            scan = random.choice(defective if random.random() < _DEFECTIVE_SHARE else good)
            try:
                send_at_camera_pace(client, scan // 16 if random.random() < _DARK_SHARE else scan, f"{line}-{number}")
            except FlawlineError as error:
                print(error, flush=True)
            time.sleep(0.03 * CYCLE_S)


if __name__ == "__main__":
    main(*sys.argv[1:])
