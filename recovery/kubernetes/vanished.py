"""A job that ended, and that its TTL removed, while no operator ran. Its Events outlast it."""

from collections.abc import Collection
from dataclasses import replace
from http import HTTPStatus

from recovery.history import Attempt
from recovery.kubernetes.api import Api, ignoring
from recovery.kubernetes.eligibility import Eligibility
from recovery.kubernetes.family import Family
from recovery.kubernetes.jobs import Outcome, read_job
from recovery.kubernetes.kinds import KINDS, Kind
from recovery.kubernetes.objects import EVENTS, created_at, dig
from recovery.snapshot import Job, JobState

# Given longer, a person may have seen the job fail and deleted it, and then it has to stay deleted.
_TOO_SHORT_FOR_A_PERSON = 60


def vanished_job(
    api: Api, attempt: Attempt, gpu_resources: Collection[str], eligibility: Eligibility
) -> Job | None:
    """The job as it ended, rebuilt from our copy of it. None if nothing says that it did end."""
    kind, copy = KINDS[attempt.job.kind], attempt.manifest.get("object", {})
    ttl, uid = dig(copy, *kind.ttl), attempt.run.partition("/")[0]
    if ttl is None or not (outcome := _outcome(api, kind, attempt.job.namespace, uid)):
        return None
    top = read_job(copy | {"metadata": copy["metadata"] | {"uid": uid}}, kind, gpu_resources)
    job = Family(replace(top, outcome=outcome), gone=True).job(outcome.state, eligibility)
    job = replace(job, run=attempt.run, manifest=attempt.manifest)
    if ttl <= _TOO_SHORT_FOR_A_PERSON:
        return job
    caveat = "it vanished while no operator ran, and a person may have deleted it"
    return replace(job, way=None, steered_way=None, expires_at=None, caveat=caveat)


def _outcome(api: Api, kind: Kind, namespace: str, uid: str) -> Outcome | None:
    with ignoring(HTTPStatus.FORBIDDEN):
        for event in api.items(EVENTS.path(namespace), fieldSelector=f"involvedObject.uid={uid}"):
            reason, at = event.get("reason", ""), created_at(event)
            if reason in kind.failure_events:
                return Outcome(JobState.FAILED, at, reason, at)
            if reason in kind.success_events:
                return Outcome(JobState.SUCCEEDED, at, reason, at)
    return None
