import json
import math
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest
import yaml

from flawline_client import Client
from flawline_launcher.processes import fetch
from flawline_server.metrics import MAX_LINES
from scenes import eventually

pytestmark = pytest.mark.slow

DOCKER = Path(__file__).parents[2] / "docker"
VARIABLES = {"$__rate_interval": "1m", "$__range": "1m", "$line": "L1", "$replica": ".*", "$model": ".*"}


def test_the_alerts_fire_for_their_faults_and_not_otherwise(program):
    subprocess.run([program("promtool"), "test", "rules", Path(__file__).with_name("alerts_test.yml")], check=True)


def test_every_panel_has_data_from_a_real_server_under_load(program, serve, background, free_address, good, tmp_path):
    prometheus, server = program("prometheus"), serve("demo")
    config = yaml.safe_load((DOCKER / "prometheus/prometheus.yml").read_text())
    config["global"]["scrape_interval"], config["rule_files"] = "500ms", [str(DOCKER / "prometheus/alerts.yml")]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [urlsplit(server.metrics_url).netloc]}]
    (tmp_path / "prometheus.yml").write_text(yaml.dump(config))
    options = "--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={free_address}"
    background(prometheus, *options, cwd=tmp_path, stderr=subprocess.DEVNULL)
    background(sys.executable, "-m", "flawline_demo.line", server.address, "L1")

    def has_data(expression):
        for name, value in VARIABLES.items():
            expression = expression.replace(name, value)
        try:
            answer = json.loads(fetch(f"http://{free_address}/api/v1/query?{urlencode({'query': expression})}"))
        except OSError:
            return False
        return any(math.isfinite(float(series["value"][1])) for series in answer["data"]["result"])

    eventually(lambda: has_data('rate(flawline_ok_score_count{line="L1"}[1m]) > 0'), 120)
    boards = [json.loads(path.read_text()) for path in (DOCKER / "grafana/dashboards").glob("*.json")]
    queries = [target["expr"] for board in boards for panel in board["panels"] for target in panel["targets"]]
    assert len(queries) > 20
    assert [query for query in queries if not has_data(query)] == []
    for name in set(re.findall(r"flawline_\w+", (DOCKER / "prometheus/alerts.yml").read_text())):
        assert has_data(name), name
    subprocess.run([program("promtool"), "check", "metrics"], input=fetch(server.metrics_url), check=True)


def test_clients_cannot_make_labels_without_bound(serve, good):
    server = serve("demo")
    for line in ('"} 1\nforged', *map(str, range(MAX_LINES + 5))):
        with Client(server.address, line=line) as client:
            client.inspect(good[:9])
    eventually(lambda: server.metric("flawline_parts_total") == MAX_LINES + 6)
    assert server.metric("flawline_parts_total", line="other") == 6
    assert b"forged" not in fetch(server.metrics_url)
