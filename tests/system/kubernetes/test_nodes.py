"""Our marks on nodes, and the site's repair and check Jobs."""

import pytest

from collector.errors import ServiceError
from collector.events import Remedy
from recovery.actions import Release, RunTask
from recovery.snapshot import Task, TaskState
from tests.system.servers.manifests import job
from tests.system.servers.process import wait_until

pytestmark = pytest.mark.system

THEIRS = {"key": "example.org/bad-dimm", "effect": "NoSchedule"}


def test_a_taint_that_someone_adds_while_we_write_ours_stays(kube, kubelet, proxy, open_adapter):
    adapter = open_adapter(proxy.kubeconfig)

    def interfere(write):
        if not proxy.writes:
            kube.patch("nodes", "gpu01", {"spec": {"taints": [THEIRS]}})

    proxy.before = interfere
    adapter.exclude("gpu01")
    assert adapter.snapshot().nodes["gpu01"].mark == "mark-1"
    node = kube.get("nodes", "gpu01")
    assert [taint["key"] for taint in node["spec"]["taints"]] == [
        THEIRS["key"],
        "steadyrun.io/unhealthy",
    ]
    assert node["metadata"]["labels"]["steadyrun.io/remedy"] == "reboot"

    adapter.apply(Release("gpu01", "repaired"))
    assert adapter.snapshot().nodes["gpu01"].mark == ""
    node = kube.get("nodes", "gpu01")
    assert node["spec"]["taints"] == [THEIRS]
    assert not any("steadyrun" in key for key in node["metadata"]["labels"])
    assert "annotations" not in node["metadata"]


def test_only_a_cordon_of_our_own_is_lifted(kube, kubelet, open_adapter):
    adapter = open_adapter(exclude_by="cordon")
    kube.patch("nodes", "gpu02", {"spec": {"unschedulable": True}})
    for name in ("gpu01", "gpu02"):
        adapter.exclude(name)
    ours, theirs = (adapter.snapshot().nodes[name] for name in ("gpu01", "gpu02"))
    assert (ours.mark, ours.closed_by_others, ours.planned_work) == ("mark-1", "", False)
    assert (theirs.mark, theirs.closed_by_others, theirs.planned_work) == (
        "mark-1",
        "cordoned",
        True,
    )
    assert kube.get("nodes", "gpu01")["spec"] == {"unschedulable": True}

    for name in ("gpu01", "gpu02"):
        adapter.apply(Release(name, "repaired"))
    assert kube.get("nodes", "gpu01")["spec"] == {}
    assert kube.get("nodes", "gpu02")["spec"] == {"unschedulable": True}


def test_a_task_runs_once_on_its_node_and_goes_at_release(kube, kubelet, open_adapter):
    manifest = job(pods=1, ttlSecondsAfterFinished=0)
    adapter = open_adapter(repair_job=manifest, check_job=manifest)
    adapter.exclude("gpu03")

    def tasks():
        return adapter.snapshot().nodes["gpu03"].tasks

    for task, end, state in [
        (Task.REPAIR, kubelet.finish, TaskState.PASSED),
        (Task.CHECK, kubelet.fail, TaskState.FAILED),
    ]:
        assert tasks()[task] is TaskState.DUE
        kubelet.started.clear()
        for _ in range(2):
            adapter.apply(RunTask("gpu03", "mark-1", task, Remedy.RESET_GPU, "Xid 119"))
        assert tasks()[task] is TaskState.RUNNING
        [pod] = wait_until(lambda: kubelet.started)
        assert pod["spec"]["nodeName"] == "gpu03"
        assert {"name": "REMEDY", "value": "reset-gpu"} in pod["spec"]["containers"][0]["env"]
        assert adapter.snapshot().jobs == {}
        end(pod["metadata"]["name"])
        wait_until(lambda task=task, state=state: tasks()[task] is state)

    adapter.apply(Release("gpu03", "a person said so"))
    assert kube.list("jobs") == []


def test_a_replica_that_is_no_longer_the_leader_writes_nothing(kube, kubelet, open_adapter):
    adapter = open_adapter(may_write=lambda: False)
    with pytest.raises(ServiceError, match="no longer the leader"):
        adapter.exclude("gpu01")
    assert kube.taints() == set()
