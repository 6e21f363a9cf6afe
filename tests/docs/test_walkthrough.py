"""Types the commands of docs/walkthrough.md, and compares what they print with what the page shows.

Each `sh` block of the page is a step, and a `text` block after it is what that step prints. The commands run as they
are written, except for what `Reader.adapt` changes: ports, time-outs, and the amount of training.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "walkthrough.md"
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
DEFAULT_PORTS = {"serve": "50051", "gateway": "5020"}
ADDED_OPTIONS = {
    "synth": "--good 6 --defective 2",
    "train": "--steps 100",
    "evaluate": "",
    "serve": "--metrics 127.0.0.1:0 --deadline-ms 60000 --strip-timeout-ms 60000",
    "gateway": "",
    "journal": "",
}
"""Only these commands may run. Another, such as `flawline models`, could call a default port without naming it."""
PATIENCE_S = 60
STATUS_REGISTER, SCORE_REGISTER, HEARTBEAT_BIT = 100, 105, 256


@dataclass
class Step:
    commands: str
    shown: str = ""


def read_steps():
    steps = []
    for language, text in BLOCK.findall(PAGE.read_text(encoding="utf-8")):
        if language == "sh":
            steps.append(Step(text))
        elif language == "text":
            steps[-1].shown += text
    return steps


def steady(line, *, counts_scans):
    """The line without what differs from run to run."""
    line = " ".join(line.split())
    if register := re.fullmatch(r"\[(\d+)\]: (\d+)", line):
        address, value = int(register[1]), int(register[2])
        if address == STATUS_REGISTER:
            value &= ~HEARTBEAT_BIT
        return f"[{address}]: {'SCORE' if address == SCORE_REGISTER else value}"
    line = re.sub(r"127\.0\.0\.1:\d+", "ADDRESS", line)
    line = re.sub(r"\d{4}-\d\d-\d\dT\S+", "TIME", line)
    line = re.sub(r"\b[0-9a-f]{12}\b", "HASH", line)
    return re.sub(r"\d+(\.\d+)?" if counts_scans else r"\d+\.\d+", "NUMBER", line)


def shows(step, printed):
    """Whether the lines on the page were all printed, in that order. The page may leave lines out."""
    counts_scans = bool(re.search(r"flawline (synth|train|evaluate)", step.commands))
    remaining = (steady(line, counts_scans=counts_scans) for line in printed.splitlines())
    return all(steady(line, counts_scans=counts_scans) in remaining for line in step.shown.splitlines())


class Reader:
    """Someone who follows the page in `folder`, with a terminal for each program that keeps running."""

    def __init__(self, folder, terminals):
        self._terminals = terminals
        self._functions = ""
        self._ports = {}
        environment = {name: value for name, value in os.environ.items() if not name.startswith("FLAWLINE_")}
        environment["FLAWLINE_CACHE"] = str(folder / ".cache")
        environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self._shell = {"cwd": folder, "env": environment, "text": True, "stdout": subprocess.PIPE}

    def follow(self, step):
        """Returns what the step printed."""
        script = self.adapt(step.commands)
        if re.match(r"\w+\(\) \{", script):
            self._functions += script
            return ""
        if service := re.search(r"^flawline (serve|gateway) ", script, re.MULTILINE):
            return self._start(service[1], script)
        if re.fullmatch(r"(plc_read|flawline journal)\b.*\n", script):
            return self._look(step, script)
        done = self._run(script)
        assert done.returncode == 0, script + done.stdout
        return done.stdout

    def adapt(self, commands):
        lines = []
        for line in commands.replace("\\\n", "").splitlines():
            line = re.sub(r"\s+#.*", "", line)
            if command := re.search(r"\bflawline (\S+)", line):
                line = f"{line} {ADDED_OPTIONS[command[1]]}"
                if command[1] in DEFAULT_PORTS:
                    line = replace(line, f"--listen 127.0.0.1:{DEFAULT_PORTS[command[1]]} ", "--listen 127.0.0.1:0 ")
                if command[1] == "gateway":
                    line = replace(line, "--server 127.0.0.1:50051 ", f"--server 127.0.0.1:{self._ports['serve']} ")
            if "mbpoll" in line:
                line = replace(line, "-p 5020 ", f"-p {self._ports['gateway']} -o 10 ")
            lines.append(line + "\n")
        return "".join(lines)

    def _run(self, script):
        return subprocess.run(["bash", "-ec", self._functions + script], stderr=subprocess.STDOUT, **self._shell)

    def _look(self, step, script):
        """A result takes a moment to reach the registers and the journal, so look until it is there."""
        give_up = time.monotonic() + PATIENCE_S
        while not shows(step, printed := self._run(script).stdout) and time.monotonic() < give_up:
            time.sleep(0.2)
        return printed

    def _start(self, service, script):
        script = re.sub(r"^flawline ", "exec flawline ", script, flags=re.MULTILINE)
        process = self._terminals.enter_context(subprocess.Popen(["bash", "-ec", script], **self._shell))
        self._terminals.callback(process.kill)
        printed = process.stdout.readline()
        ready = re.match(r"Ready on 127\.0\.0\.1:(\d+)", printed)
        assert ready, f"`flawline {service}` did not start"
        self._ports[service] = ready[1]
        return printed


def replace(line, default, free):
    assert default in line, f"without `{default}`, this could use a default port: {line}"
    return line.replace(default, free)


@pytest.mark.timeout(900)
@pytest.mark.slow
def test_the_commands_print_what_the_page_shows(tmp_path):
    if not shutil.which("mbpoll"):
        pytest.skip("mbpoll is not installed")
    with ExitStack() as terminals:
        reader = Reader(tmp_path, terminals)
        for step in read_steps():
            printed = reader.follow(step)
            assert shows(step, printed), f"{step.commands}\nThe page shows:\n{step.shown}\nIt printed:\n{printed}"
    assert (tmp_path / "report.html").is_file()
    assert len(list(tmp_path.glob("camera/inspected/*/*.png"))) == 2


def test_a_wrong_verdict_or_part_number_is_noticed():
    step = Step("plc_read\n", "[100]: 25\n[103]: 17\n[105]: 4920\n")
    assert shows(step, "[100]: \t281\n[101]: \t0\n[103]: \t17\n[105]: \t12\n")
    assert not shows(step, "[100]: \t41\n[103]: \t17\n[105]: \t4920\n")
    assert not shows(step, "[100]: \t25\n[103]: \t18\n[105]: \t4920\n")
