"""How a pod's end is read."""

import pytest

from recovery.kubernetes.objects import seconds
from recovery.kubernetes.pods import read_pod
from recovery.snapshot import Ending, RankState

GPUS = ["nvidia.com/gpu"]


def at(second):
    return f"2026-03-02T14:30:{second:02}Z"


def exited(code=1, reason="Error", second=10, name="trainer"):
    end = {"exitCode": code, "reason": reason, "finishedAt": at(second)}
    return {"name": name, "state": {"terminated": end}}


def pod(phase="Failed", statuses=(), deleted_at=None, disrupted=None, spec=None, **status):
    metadata = {"name": "train-0", "uid": "1", "creationTimestamp": at(0)}
    if deleted_at is not None:
        metadata |= {"deletionTimestamp": at(deleted_at + 30), "deletionGracePeriodSeconds": 30}
    if disrupted:
        status["conditions"] = [{"type": "DisruptionTarget", "status": "True", "reason": disrupted}]
    trainer = {"name": "trainer", "resources": {"limits": {"nvidia.com/gpu": "8"}}}
    return {
        "metadata": metadata,
        "spec": {"nodeName": "gpu01", "containers": [{"name": "proxy"}, trainer]} | (spec or {}),
        "status": {"phase": phase, "containerStatuses": list(statuses)} | status,
    }


def rank(*history):
    last = None
    for raw in history:
        last = read_pod(raw, last, GPUS)
    return last.rank


@pytest.mark.parametrize(
    ("raw", "ending"),
    [
        (pod(statuses=[exited()]), Ending.EXITED),
        (pod(statuses=[exited(137, "OOMKilled")]), Ending.OUT_OF_MEMORY),
        (pod(reason="Evicted", message="low on resource: memory."), Ending.OUT_OF_MEMORY),
        (pod(reason="Evicted", disrupted="TerminationByKubelet"), Ending.EXITED),
        (pod(reason="Terminated", disrupted="TerminationByKubelet"), Ending.PREEMPTED),
        (pod(reason="DeadlineExceeded"), Ending.DEADLINE),
        (pod("Running", deleted_at=5, disrupted="PreemptionByScheduler"), Ending.PREEMPTED),
        (pod("Running", deleted_at=5, disrupted="DeletionByTaintManager"), Ending.NODE_LOST),
        (pod("Running", disrupted="PreemptionByScheduler"), None),
        (pod("Succeeded", [exited(0)]), None),
    ],
)
def test_an_ending_is_what_the_cluster_says_of_it(raw, ending):
    assert rank(raw).ending is ending


def test_a_pod_that_dies_because_it_was_deleted_has_no_ending():
    killed = pod(statuses=[exited(137, second=20)], deleted_at=10)
    assert rank(killed).ending is None
    # Also where the node's clock is behind the API server's.
    assert rank(pod("Running"), pod(statuses=[exited(137, second=5)], deleted_at=10)).ending is None


def test_a_pod_that_failed_before_it_was_deleted_keeps_its_ending():
    deleted = pod(statuses=[exited(93, second=5)], deleted_at=10)
    assert rank(deleted).exit_code == 93
    assert rank(pod(statuses=[exited(93, second=5)]), deleted).exit_code == 93


def test_a_deleted_pod_is_stopping_since_it_was_deleted():
    stopping = rank(pod("Running", deleted_at=10))
    assert (stopping.state, stopping.since) == (RankState.STOPPING, seconds(at(10)))


def test_the_first_container_to_fail_decides_and_a_sidecar_never_does():
    sidecar = {"initContainers": [{"name": "logs", "restartPolicy": "Always"}]}
    raw = pod(
        statuses=[exited(143, second=12, name="proxy"), exited(7, second=11)],
        spec=sidecar,
        initContainerStatuses=[exited(2, second=1, name="logs") | {"restartCount": 5}],
    )
    read = read_pod(raw, None, GPUS)
    assert (read.container, read.rank.exit_code, read.rank.restarts) == ("trainer", 7, 0)


def test_a_pod_without_gpus_or_a_job_is_not_kept():
    assert read_pod(pod(spec={"containers": [{"name": "dns"}]}), None, GPUS) is None
