"""A real server in a process of its own, on free loopback ports."""

import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from flawline.errors import FlawlineError

_PORTS = "--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"


@dataclass(frozen=True)
class RunningServer:
    address: str
    metrics_url: str
    process: "subprocess.Popen[str]"

    def peak_mb(self) -> float | None:
        """The most resident memory that it has ever held. Only Linux tells."""
        status = Path(f"/proc/{self.process.pid}/status")
        peak = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
        return int(peak[1]) * 1024 / 1e6 if peak else None


@contextmanager
def running_server(*arguments: str) -> Iterator[RunningServer]:
    """Run `flawline serve` with `arguments` until the block ends."""
    command = [sys.executable, "-m", "flawline_cli", "serve", *_PORTS, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            ready = re.match(r"Ready on (\S+), with metrics at (\S+)", process.stdout.readline())
            if not ready:
                raise FlawlineError("the server did not start")
            yield RunningServer(ready[1], ready[2], process)
        finally:
            process.terminate()
