import configparser
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kubernetes_validate
import pytest
import typer
import yaml

from flawline_cli.main import app
from flawline_client import Client
from flawline_launcher.processes import FLAWLINE
from scenes import eventually

ROOT = Path(__file__).parents[2]
DOCKER = ROOT / "docker"


def test_compose_is_valid_and_publishes_on_loopback_alone(program):
    command = [program("docker-compose"), "-f", DOCKER / "compose.yaml", "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command))["services"]
    assert services.keys() == {"server", "line", "prometheus", "grafana"}
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    mounts = [mount for service in services.values() for mount in service.get("volumes", ()) if mount["type"] == "bind"]
    assert [Path(mount["source"]).exists() for mount in mounts] == [True] * 4


@pytest.mark.parametrize(("name", "count"), [("flawline.yaml", 5), ("gpu.yaml", 1)])
def test_the_manifests_match_kubernetes_schemas(name, count):
    documents = list(yaml.safe_load_all((DOCKER / "kubernetes" / name).read_text()))
    assert len([kubernetes_validate.validate(document, "1.33", strict=True) for document in documents]) == count


def test_every_variable_that_the_deployments_set_is_an_option():
    serve = typer.main.get_command(app).commands["serve"]
    known = {option.envvar or f"FLAWLINE_SERVE_{option.name.upper()}" for option in serve.params} | {"FLAWLINE_CACHE"}
    files = "Dockerfile", "compose.yaml", "flawline.service", "kubernetes/flawline.yaml", "kubernetes/gpu.yaml"
    used = {name for file in files for name in re.findall(r"FLAWLINE_\w+", (DOCKER / file).read_text())}
    assert len(used) > 5
    assert used <= known
    (unit := configparser.ConfigParser()).read(DOCKER / "flawline.service")
    assert unit["Service"]["Restart"] == "always"


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_cpu_images_own_commands_serve_in_a_clean_environment(background, free_address, good, tmp_path):
    source, text = tmp_path / "source", (DOCKER / "Dockerfile").read_text()
    for name in re.findall(r"^!(.+)", (DOCKER / "Dockerfile.dockerignore").read_text(), re.M):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    environment = os.environ | dict(re.findall(r"^ENV (\w+)=(.+)", text.replace("/var/lib", str(tmp_path)), re.M))
    environment |= {"PATH": f"{tmp_path}/venv/bin:{os.environ['PATH']}", "FLAWLINE_SERVE_MODELS": "demo"}
    environment |= dict.fromkeys(("FLAWLINE_SERVE_LISTEN", "FLAWLINE_HEALTH_SERVER"), free_address)
    environment |= {"FLAWLINE_SERVE_METRICS": "127.0.0.1:0"}
    install, user = re.search(r"AS cpu\nRUN (.+)\nUSER (\d+)", text).groups()
    assert int(user)
    subprocess.run(shlex.split(install), cwd=source, env=environment, check=True)
    check, entry, command = (
        json.loads(re.search(rf"^{key} (\[.+)", text, re.M)[1]) for key in ("HEALTHCHECK .*CMD", "ENTRYPOINT", "CMD")
    )
    assert subprocess.run(check, env=environment).returncode == 1
    background(*entry, *command, env=environment, cwd=tmp_path)
    eventually(lambda: subprocess.run(check, env=environment).returncode == 0)
    with Client(free_address, deadline_ms=60_000) as client:
        assert client.inspect(good).verdict == "OK"


@pytest.mark.slow
def test_options_come_from_the_environment_and_logs_can_be_json(tmp_path):
    options = {
        "MODELS": "demo",
        "LOG_JSON": "1",
        "LISTEN": "127.0.0.1:0",
        "METRICS": "127.0.0.1:0",
        "KNOWN_SCANS": "none",
    }
    environment = os.environ | {f"FLAWLINE_SERVE_{name}": value for name, value in options.items()}
    done = subprocess.run([*FLAWLINE, "serve"], env=environment, cwd=tmp_path, capture_output=True, text=True)
    *before, last = map(json.loads, done.stderr.splitlines())
    assert (before[-1]["level"], last["level"]) == ("INFO", "ERROR")
    assert "no known scans" in last["message"]


@pytest.mark.slow
def test_behind_haproxy_a_killed_replica_costs_no_answer_and_no_false_ok(
    program, serve, background, free_address, good, cracked
):
    haproxy, replicas = program("haproxy"), [serve("demo"), serve("demo")]
    addresses = {f"FLAWLINE_REPLICA_{number}": replica.address for number, replica in enumerate(replicas, 1)}
    background(haproxy, "-db", "-f", DOCKER / "haproxy.cfg", env=addresses | {"FLAWLINE_FRONT": free_address})
    with Client(free_address, timeout_s=60) as client:
        eventually(lambda: client.inspect(good).verdict == "OK")

    def line(name):
        with Client(free_address, timeout_s=60, replay=True) as client:
            return [client.inspect(cracked.pixels if part % 2 else good, f"{name}-{part}") for part in range(40)]

    with ThreadPoolExecutor(4) as pool:
        lines = pool.map(line, "abcd")
        eventually(lambda: min(replica.metric("flawline_parts_total") for replica in replicas) > 5)
        replicas[0].process.kill()
    for name, results in zip("abcd", lines, strict=True):
        assert [result.part_id for result in results] == [f"{name}-{part}" for part in range(40)]
        assert {result.verdict for result in results[1::2]} <= {"NOK", "ERROR"}
        assert Counter(result.verdict for result in results)["ERROR"] <= 2
    assert replicas[1].metric("flawline_parts_total") > 100
