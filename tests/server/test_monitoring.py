"""deploy/monitoring, against promtool and against the metrics that a server really has."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.server.harness import wait_for

FOLDER = Path(__file__).parents[2] / "deploy" / "monitoring"
RULES = yaml.safe_load((FOLDER / "alerts.yml").read_bytes())["groups"][0]["rules"]
PANELS = json.loads((FOLDER / "dashboard.json").read_bytes())["panels"]
QUERIES = [target["expr"].replace("$__rate_interval", "1m") for panel in PANELS for target in panel["targets"]]

# For each alert, the series of a server in that trouble, a value a minute.
TROUBLE = {
    "PapaganDown": {"up{}": "0x20"},
    "PapaganNotReady": {"papagan_ready{}": "0x20"},
    "PapaganRestarting": {"process_start_time_seconds{}": "1x5 2x5 3x10"},
    "PapaganStalled": {
        "papagan_sequences_running{}": "0x20",
        "papagan_sequences_waiting{}": "1x20",
        "papagan_generated_tokens_total{}": "5x20",
        "papagan_prompt_tokens_total{}": "5x20",
    },
    "PapaganErrors": {
        'papagan_http_requests_total{status="200"}': "0+90x20",
        'papagan_http_requests_total{status="500"}': "0+10x20",
    },
    "PapaganSlow": {
        'papagan_time_to_first_token_seconds_bucket{le="10.0"}': "0+5x20",
        'papagan_time_to_first_token_seconds_bucket{le="30.0"}': "0+10x20",
        'papagan_time_to_first_token_seconds_bucket{le="+Inf"}': "0+10x20",
    },
    "PapaganKeyRefused": {'papagan_key_requests_total{key="bot",status="429"}': "0+10x20"},
}


def promtool(*arguments):
    if not shutil.which("promtool"):
        pytest.skip("needs Prometheus's promtool")
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_metric_and_label_in_a_query_is_exposed(api):
    api.chat()
    wait_for(api.idle)
    families = text_string_to_metric_families(api.get("/metrics").text)
    exposed = {"up": set()} | {sample.name: set(sample.labels) for family in families for sample in family.samples}
    for query in [*QUERIES, *(rule["expr"] for rule in RULES)]:
        metrics = re.findall(r"\b(?:up\b|papagan_\w+|process_\w+)", query)
        assert metrics and set(metrics) <= set(exposed), query
        labels = {*re.findall(r'(\w+)=~?"', query), *re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))}
        assert all(labels <= exposed[metric] | {"job", "instance"} for metric in metrics), query


def test_promtool_takes_the_configuration_the_rules_and_the_dashboards_queries(tmp_path):
    promtool("check", "config", FOLDER / "prometheus.yml")
    records = [{"record": f"query{n}", "expr": query} for n, query in enumerate(QUERIES)]
    (tmp_path / "queries.yml").write_text(yaml.dump({"groups": [{"name": "a", "rules": records}]}), encoding="utf-8")
    promtool("check", "rules", tmp_path / "queries.yml")


def test_each_alert_fires_on_its_trouble_and_on_no_other(tmp_path):
    assert set(TROUBLE) == {rule["alert"] for rule in RULES}
    tests = []
    for alert, series in TROUBLE.items():
        labelled = {name.replace("{", '{job="papagan",instance="a",'): values for name, values in series.items()}
        firing = {"labels": f'{{alertname="{alert}"}}', "value": 1}
        check = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "19m"}
        inputs = [{"series": name, "values": values} for name, values in labelled.items()]
        tests.append(
            {"interval": "1m", "input_series": inputs, "promql_expr_test": [check | {"exp_samples": [firing]}]}
        )
    document = {"rule_files": [str(FOLDER / "alerts.yml")], "tests": tests}
    (tmp_path / "tests.yml").write_text(yaml.dump(document), encoding="utf-8")
    promtool("test", "rules", tmp_path / "tests.yml")
