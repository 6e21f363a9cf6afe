"""A real server or gateway in a process of its own, on free loopback ports."""

import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from prometheus_client.parser import text_string_to_metric_families

from flawline.errors import FlawlineError
from flawline_net.address import Address

FLAWLINE = sys.executable, "-m", "flawline_cli"
_PORTS = "--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"


@dataclass(frozen=True)
class RunningServer:
    address: str
    metrics_url: str
    page_url: str | None
    journal: Path
    ready_s: float
    process: subprocess.Popen[str]

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(fetch(self.metrics_url).decode())
        values = [s.value for f in families for s in f.samples if s.name == name and labels.items() <= s.labels.items()]
        if not values:
            raise FlawlineError(f"the server has no metric {name} with {labels}")
        return sum(values)

    def peak_mb(self) -> float | None:
        """The most resident memory that it has ever held. Only Linux tells."""
        status = Path(f"/proc/{self.process.pid}/status")
        peak = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
        return int(peak[1]) * 1024 / 1e6 if peak else None


def fetch(url: str) -> bytes:
    """Past any proxy that the environment names."""
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as response:
        return bytes(response.read())


@contextmanager
def running_server(
    *arguments: str, program: Sequence[str] = FLAWLINE, log: IO[str] | None = None
) -> Iterator[RunningServer]:
    """Run `flawline serve` with `arguments` and a temporary journal until the block ends."""
    with tempfile.TemporaryDirectory() as journal:
        command, started = [*program, "serve", *_PORTS, "--journal", journal, *arguments], time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process:
            try:
                assert process.stdout
                ready = re.match(
                    r"Ready on (\S+), with metrics at (\S+)(?: and the page at (\S+))?", process.stdout.readline()
                )
                if not ready:
                    raise FlawlineError("the server did not start")
                yield RunningServer(ready[1], ready[2], ready[3], Path(journal), time.perf_counter() - started, process)
            finally:
                process.terminate()


@contextmanager
def running_gateway(folder: Path, server: str, *arguments: object) -> Iterator[Address]:
    command = [*FLAWLINE, "gateway", str(folder), "--server", server, "--listen", "127.0.0.1:0", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            if not (ready := process.stdout.readline()):
                raise FlawlineError("the gateway did not start")
            yield Address.parse(ready.split()[-1])
        finally:
            process.terminate()
