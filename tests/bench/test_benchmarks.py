"""That the benchmarks run and report what they saw. No test judges a time."""

import json
import re
import subprocess
import sys

import pytest

from flawline.images import find_images

pytestmark = pytest.mark.slow


def test_bench_measures_a_running_server_and_writes_its_reports(flawline, server, tmp_path):
    before = server.metric("flawline_parts_total")
    printed = flawline("bench", "--server", server.address, "--parts", 2, "--out", tmp_path).stdout
    measured = json.loads((tmp_path / "bench.json").read_text())
    assert [len(run["latencies_ms"]) for run in measured["runs"]] == [2, 2, 2, 2, 10, 10]
    assert server.metric("flawline_parts_total") - before >= 28
    assert all(run["max_ms"] == max(run["latencies_ms"]) for run in measured["runs"])
    assert measured["machine"] in printed
    assert f"{measured['reference_ms'] / measured['runs'][0]['p50_ms']:.1f}" in printed
    assert (tmp_path / "bench.html").read_text().count("data:image/svg+xml") == 2


def test_the_demo_runs_without_torch_gets_every_verdict_right_and_draws_overlays(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError")
    command = sys.executable, "-m", "flawline_demo", "out", "2718"
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = re.findall(r"^roller-\d+ +(?:faint )?(\w+) +(\w+)", done.stdout, re.MULTILINE)
    assert [(truth == "good", verdict) for truth, verdict in rows] == [(True, "OK"), (False, "NOK")] * 8
    assert "\n16 of 16 verdicts are right, and 8 of 8 kinds." in done.stdout
    assert len(find_images(tmp_path / "out")) == 16
