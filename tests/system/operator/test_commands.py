"""The operator as on-call and a platform team meet it."""

import json

import pytest
import requests

from tests.system.operator.conftest import says, sees_all
from tests.system.servers.process import free_port

pytestmark = pytest.mark.system


def test_people_can_preview_pause_and_overrule(training, operator, steadyrun, kube, prometheus):
    def ask(*args):
        done = steadyrun(*args, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    dry_run = sees_all(operator())
    training.fail()
    says(dry_run, f"would exclude {training.victim}")
    planned = ask("plan", "--kubeconfig", kube.kubeconfig, "--prometheus", prometheus.url)
    assert [(one["action"], one["target"]) for one in planned["actions"]] == [
        ("exclude", training.victim),
        ("stop", "default/train"),
    ]
    assert steadyrun("pause", "--by", "kim", "--reason", "switch upgrade").returncode == 0
    assert dry_run.stop() == 0

    running = sees_all(operator("--enforce"))
    says(running, "paused")
    assert not kube.taints()
    assert steadyrun("resume").returncode == 0
    running.wait_until(training.has_recovered, "the recovery")
    training.assert_recovered_once()

    state = ask("status")
    assert [one["node"] for one in state["excluded_nodes"]] == [training.victim]
    assert [(one["by"], one["reason"]) for one in state["orders"]][-1] == ("kim", "switch upgrade")
    assert "Xid 79" in steadyrun("status").stdout

    assert steadyrun("release", training.victim).stdout == f"{training.victim}: released.\n"
    refused = steadyrun("exclude", "gpu99")
    assert (refused.returncode, "knows no GPU node" in refused.stderr) == (2, True)
    assert not kube.taints()


def test_it_serves_probes_and_metrics_logs_json_and_ends_cleanly(kubelet, operator):
    port = free_port()
    settings = {"port": port, "address": "127.0.0.1", "log_format": "json"}
    running = sees_all(operator(settings=settings))

    def get(path):
        return requests.get(f"http://127.0.0.1:{port}{path}", timeout=10)

    assert [get(path).status_code for path in ("/healthz", "/readyz", "/x")] == [200, 200, 404]
    running.wait_until(lambda: "steadyrun_spare_nodes 8.0" in get("/metrics").text, "metrics")
    assert 'steadyrun_service_up{service="prometheus"} 1.0' in get("/metrics").text
    assert running.stop() == 0
    assert [json.loads(line)["message"] for line in running.output().splitlines()][-1] == "stopped"


def test_a_first_start_with_a_wrong_url_gets_one_line(kube, steadyrun):
    url = f"http://ops:hunter2@127.0.0.1:{free_port()}"
    done = steadyrun("run", "--prometheus", url, "--kubeconfig", kube.kubeconfig)
    assert done.returncode == 2
    [line] = done.stderr.splitlines()
    assert "cannot be reached" in line
    assert "hunter2" not in line
