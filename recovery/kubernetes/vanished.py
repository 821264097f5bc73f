"""What became of a job's name while no operator ran. Events outlast the job that they are about."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from http import HTTPStatus

from recovery.history import Attempt, Stage
from recovery.kubernetes.api import Api, ignoring
from recovery.kubernetes.eligibility import Eligibility
from recovery.kubernetes.family import Family
from recovery.kubernetes.jobs import Outcome, read_job
from recovery.kubernetes.kinds import KINDS, Kind
from recovery.kubernetes.messages import RESTARTED
from recovery.kubernetes.objects import EVENTS, Json, created_at, dig, seconds
from recovery.snapshot import Ending, Job, JobRef, JobState, Rank, RankState

# Given longer, a person may have seen the job fail and deleted it, and then it has to stay deleted.
_TOO_SHORT_FOR_A_PERSON = 60
_FAILED_BY_POLICY = re.compile(r"for pod \S+/(\S+) failed with exit code (\d{1,3})\b")


def vanished_job(
    api: Api, attempt: Attempt, gpu_resources: Collection[str], eligibility: Eligibility
) -> Job | None:
    """The last job of this name, as it ended. None if its Events tell us nothing new."""
    if "object" not in attempt.manifest:
        return None
    kind, copy = KINDS[attempt.job.kind], attempt.manifest["object"]
    ttl, known_uid = dig(copy, *kind.ttl), attempt.run.partition("/")[0]
    by_uid = _events_by_uid(api, attempt.job)
    began = {uid: min(map(_happened_at, events)) for uid, events in by_uid.items()}
    later = [uid for uid in began if uid != known_uid and began[uid] > attempt.submitted_at]
    uid = max(later, key=began.__getitem__, default=known_uid)
    outcome = _outcome(by_uid[uid], kind)
    if not later and (attempt.stage is not Stage.LIVE or ttl is None or outcome is None):
        return None

    top = read_job(copy | {"metadata": copy["metadata"] | {"uid": uid}}, kind, gpu_resources)
    family = Family(replace(top, outcome=outcome), gone=True)
    job = family.job(outcome.state if outcome else JobState.CANCELLED, eligibility)
    job = replace(job, ranks=_failed_ranks(by_uid[uid]), manifest=attempt.manifest)
    job = replace(job, submitted_at=began[uid]) if later else replace(job, run=attempt.run)
    if later and not any(event.get("reason") == RESTARTED for event in by_uid[uid]):
        caveat = "it was submitted again, and vanished, while no operator ran"
        return replace(_without_restart(job, caveat), manifest={})
    if ttl is None or ttl > _TOO_SHORT_FOR_A_PERSON:
        caveat = "it vanished while no operator ran, and a person may have deleted it"
        return _without_restart(job, caveat)
    return job


def _without_restart(job: Job, caveat: str) -> Job:
    return replace(job, way=None, steered_way=None, expires_at=None, caveat=caveat)


def _events_by_uid(api: Api, ref: JobRef) -> defaultdict[str, list[Json]]:
    selector = f"involvedObject.kind={ref.kind},involvedObject.name={ref.name}"
    by_uid = defaultdict(list)
    with ignoring(HTTPStatus.FORBIDDEN):
        for event in api.items(EVENTS.path(ref.namespace), fieldSelector=selector):
            if uid := event["involvedObject"].get("uid"):
                by_uid[uid].append(event)
    return by_uid


def _happened_at(event: Json) -> float:
    """A busy controller posts late, and an earlier run would then pass for a later one."""
    return seconds(event.get("firstTimestamp")) or created_at(event)


def _outcome(events: list[Json], kind: Kind) -> Outcome | None:
    for event in events:
        reason, at = event.get("reason", ""), created_at(event)
        if reason in kind.failure_events:
            return Outcome(JobState.FAILED, at, reason, at)
        if reason in kind.success_events:
            return Outcome(JobState.SUCCEEDED, at, reason, at)
    return None


def _failed_ranks(events: list[Json]) -> tuple[Rank, ...]:
    """Only a podFailurePolicy leaves an exit code in an Event."""
    for event in events:
        if found := _FAILED_BY_POLICY.search(event.get("message", "")):
            at, code = created_at(event), int(found[2])
            rank = Rank(found[1], "", RankState.FAILED, at)
            return (replace(rank, ending=Ending.EXITED, ended_at=at, exit_code=code),)
    return ()
