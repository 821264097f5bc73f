"""JobSet, PyTorchJob, TrainJob and Kueue: upstream CRDs, with stand-ins for their controllers."""

from dataclasses import replace

import pytest

from recovery.kubernetes import cache
from recovery.snapshot import JobState, Way
from tests.system.kubernetes.conftest import nodes_of
from tests.system.servers import manifests
from tests.system.servers.controllers import Controllers
from tests.system.servers.process import wait_until

pytestmark = pytest.mark.system

KINDS = [manifests.jobset, manifests.pytorchjob, manifests.trainjob]


@pytest.fixture(scope="module")
def crds(control_plane, shared):
    control_plane.start()
    folder = shared / "samples/crds"
    assert control_plane.run("kubectl", "create", "-f", folder).returncode == 0
    established = control_plane.run("kubectl", "wait", "--for=condition=Established", "-f", folder)
    assert established.returncode == 0
    # The garbage collector would take up to 30 s to notice the new kinds.
    control_plane.controllers.kill()
    yield
    control_plane.clean()
    control_plane.run("kubectl", "delete", "-f", folder)
    control_plane.controllers.kill()


@pytest.fixture
def controllers(crds, kube):
    stand_ins = Controllers(kube).start()
    yield
    stand_ins.stop()


@pytest.mark.parametrize("manifest", KINDS)
def test_each_kind_restarts_in_place_and_is_created_again_once_failed(
    controllers, kube, kubelet, adapter, manifest
):
    created = kube.create(manifest())
    first = adapter.once(JobState.RUNNING)
    assert list(adapter.snapshot().jobs) == [first.ref]
    assert (first.ref.kind, first.size, first.gpus_per_rank) == (created["kind"], 2, 8)

    adapter.exclude(first.ranks[0].node)
    second = adapter.restart(first)
    assert first.way is Way.IN_PLACE
    assert first.ranks[0].node not in nodes_of(second)

    kubelet.fail(second.ranks[0].name)
    failed = adapter.once(JobState.FAILED)
    assert failed.way is Way.RECREATE
    only_two_left = tuple(set(adapter.snapshot().nodes) - {first.ranks[0].node})[2:]
    adapter.apply(replace(adapter.stop(failed), avoid=only_two_left))
    third = adapter.once(JobState.RUNNING)

    assert not nodes_of(third) & {first.ranks[0].node, *only_two_left}
    assert len({first.run, second.run, third.run}) == 3
    assert (len(kubelet.started), kubelet.overlaps) == (6, [])
    told = kube.list(
        "events", fieldSelector=f"reason=Restarted,involvedObject.kind={first.ref.kind}"
    )
    assert len(told) == 2


def test_a_jobset_that_restarts_itself_is_on_a_new_run(controllers, kube, kubelet, adapter):
    kube.create(manifests.jobset(failurePolicy={"maxRestarts": 1}))
    first = adapter.once(JobState.RUNNING)
    kubelet.fail(first.ranks[0].name)

    def on_a_new_run():
        job = adapter.job()
        assert job.state is not JobState.FAILED
        return job.run != first.run and job.state is JobState.RUNNING and job

    second = wait_until(on_a_new_run)
    assert second.self_restarted
    assert [rank.ending for rank in second.ranks] == [None, None]
    assert not adapter.restart(second).self_restarted


def test_a_jobset_whose_volumes_would_go_with_it_is_never_deleted(controllers, kube, adapter):
    kube.create(
        manifests.jobset(volumeClaimPolicies=[{"templates": [{"metadata": {"name": "a"}}]}])
    )
    running = adapter.once(JobState.RUNNING)
    assert (running.way, running.steered_way) == (Way.IN_PLACE, None)


def test_kueue_installed_later_is_followed_and_what_it_added_is_undone(
    controllers, kube, kubelet, open_adapter, monkeypatch
):
    monkeypatch.setattr(cache, "_LOOK_AGAIN", 0.2)
    adapter = open_adapter()
    admitted = manifests.pod_template(nodeSelector={"kubernetes.io/hostname": "gpu05"})
    job = kube.create(manifests.job(pods=1, template=admitted))
    kubelet.fail(adapter.once(JobState.RUNNING).ranks[0].name)
    assert adapter.once(JobState.FAILED).caveat == ""

    kube.create(_WORKLOAD_CRD)
    try:
        wait_until(lambda: kube.request("GET", "apis/kueue.x-k8s.io/v1beta2/workloads").ok)
        workload = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Workload"}
        labels = {"kueue.x-k8s.io/job-uid": job["metadata"]["uid"]}
        spec = {"podSets": [{"name": "main", "template": manifests.pod_template()}]}
        kube.create(workload | {"metadata": {"name": "train", "labels": labels}, "spec": spec})
        wait_until(lambda: "gives up its Kueue quota" in adapter.job().caveat)
        adapter.apply(adapter.stop(adapter.job()))
    finally:
        kube.delete("customresourcedefinitions", _WORKLOAD_CRD["metadata"]["name"])

    copy = kube.get("jobs", "train")["spec"]
    assert copy["suspend"]
    assert "nodeSelector" not in copy["template"]["spec"]


# Not upstream's: it accepts anything.
_WORKLOAD_CRD = {
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "workloads.kueue.x-k8s.io"},
    "spec": {
        "group": "kueue.x-k8s.io",
        "scope": "Namespaced",
        "names": {"kind": "Workload", "plural": "workloads"},
        "versions": [
            {
                "name": "v1beta2",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    },
}
