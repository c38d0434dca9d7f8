import re
from pathlib import Path

import pytest

from veristream.settings import Settings
from veristream.stream.worker.metrics import Metrics

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.mark.parametrize("file", ["prometheus/alerts.yml", "grafana/dashboard.json"])
def test_alerts_and_panels_use_metrics_that_a_worker_has(file):
    endings = {
        "counter": ["_total"],
        "histogram": ["_bucket", "_sum", "_count"],
        "info": ["_info"],
        "gauge": [""],
    }
    exported = {family.name + end for family in Metrics().registry.collect() for end in endings[family.type]}
    used = set(re.findall(r"veristream_\w+", (DEPLOY / file).read_text()))
    assert used and used <= exported


def test_manifests_set_only_settings_that_exist():
    text = "".join(file.read_text() for file in DEPLOY.rglob("*") if file.is_file())
    used = {name.lower() for name in re.findall(r"VERISTREAM_([A-Z_]*[A-Z])\b", text)}
    assert "kafka" in used and used <= {*Settings.model_fields, "cache"}
