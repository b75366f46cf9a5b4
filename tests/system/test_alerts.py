"""The Prometheus rules, run by promtool on made-up series."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from support.programs import require

RULES = Path(__file__).parents[2] / "deploy/alerts.yml"
DECIDER, LEARNER = '{job="banditd",instance="decider"}', '{job="banditd",instance="learner"}'
UP, REWARDS = f"up{DECIDER}", 'banditd_rewards_total{bandit="b"}'
WITHIN_25_MS = 'banditd_request_seconds_bucket{route="/decide",le="0.025"}'
ROLLOUT, STOPPED = 'banditd_rollout{bandit="b"}', 'banditd_rollout_stopped{bandit="b"}'
BREACHED = 'banditd_guardrail_breached{bandit="b",metric="m"}'
# Two hours, a value a minute.
HEALTHY = {
    UP: "1x120",
    f"banditd_deciding{DECIDER}": "1x120",
    f"up{LEARNER}": "1x120",
    f"banditd_deciding{LEARNER}": "0x120",
    "banditd_store_up": "1x120",
    'banditd_decisions_total{bandit="b"}': "0+1000x120",
    'banditd_unlogged_decisions_total{bandit="b"}': "0+1x120",
    REWARDS: "0+20x120",
    WITHIN_25_MS: "0+999x120",
    'banditd_request_seconds_bucket{route="/decide",le="0.25"}': "0+1000x120",
    'banditd_request_seconds_bucket{route="/decide",le="+Inf"}': "0+1000x120",
    "banditd_request_seconds_count": "0+1000x120",
    'banditd_errors_total{code="invalid"}': "0+5x120",
    'banditd_learner_stopped{bandit="b"}': "0x120",
    'banditd_learner_lag_seconds{bandit="b"}': "0x118 90 90",
    'banditd_model_rollbacks_total{bandit="b"}': "1x120",
    ROLLOUT: "0.05x60 0.25x60",
    STOPPED: "0x120",
    BREACHED: "0x120",
}
FAULTS = {
    "BanditdDown": {UP: "1x100 0x20", f"banditd_deciding{DECIDER}": "1x100 stale"},
    "BanditdStoreDown": {"banditd_store_up": "1x100 0x20"},
    "BanditdDecisionsUnlogged": {'banditd_unlogged_decisions_total{bandit="b"}': "0+50x120"},
    "BanditdDecisionsSlow": {WITHIN_25_MS: "0+900x120"},
    "BanditdRequestsRefused": {'banditd_errors_total{code="invalid"}': "0+100x120"},
    "BanditdLearnerStopped": {'banditd_learner_stopped{bandit="b"}': "0x100 1x20"},
    "BanditdLearnerBehind": {'banditd_learner_lag_seconds{bandit="b"}': "0x100 0+60x20"},
    "BanditdModelRolledBack": {'banditd_model_rollbacks_total{bandit="b"}': "0x115 1x5"},
    "BanditdRolloutStopped": {STOPPED: "0x115 1x5", BREACHED: "0x115 1x5", ROLLOUT: "0.25x115 0x5"},
    "BanditdGuardrailBreached": {BREACHED: "0x115 1x5"},
    "BanditdRolloutRaised": {ROLLOUT: "0.25x115 0.5x5"},
    "BanditdRewardsStopped": {REWARDS: "0+20x80 1600x40"},
}


def promtool(*arguments):
    ended = subprocess.run([require("promtool", "apt-get install prometheus"), *arguments], capture_output=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr


def test_the_rules_are_well_formed_and_each_has_a_case():
    promtool("check", "rules", RULES)
    assert re.findall(r"alert: (\w+)", RULES.read_text()) == list(FAULTS)


def test_the_job_for_kubernetes_is_well_formed(tmp_path):
    config = yaml.safe_load(RULES.with_name("prometheus-kubernetes.yml").read_text())
    del config["scrape_configs"][0]["kubernetes_sd_configs"]  # Debian builds Prometheus without it.
    (tmp_path / "job.yml").write_text(json.dumps(config))
    promtool("check", "config", "--syntax-only", tmp_path / "job.yml")


@pytest.mark.parametrize(
    ("alert", "changes"),
    [
        (None, {}),
        (None, {f"up{LEARNER}": "0x120"}),
        (None, {f"banditd_deciding{DECIDER}": "_x120"}),  # A decider of an earlier release
        ("BanditdDown", {UP: "1x100 stale", f"banditd_deciding{DECIDER}": "1x100 stale"}),  # No pod is left to scrape.
        *FAULTS.items(),
    ],
)
def test_a_fault_fires_its_own_alert_alone(alert, changes, tmp_path):
    series = [{"series": name, "values": values} for name, values in (HEALTHY | changes).items()]
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "120m",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
    }
    case = {"interval": "1m", "input_series": series, "promql_expr_test": [firing]}
    (tmp_path / "case.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": [case]}))
    promtool("test", "rules", tmp_path / "case.yml")


def test_the_rules_name_only_metrics_that_the_service_has(service):
    service.http.post("/decide", json={"arms": ["a"]})
    exposed = set(re.findall(r"banditd_\w+", service.http.get("/metrics").text))
    assert set(re.findall(r"banditd_\w+", RULES.read_text())) <= exposed
