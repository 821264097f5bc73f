"""For each attempt that has ended: wait, retry or give up."""

from detectors.causes import Cause
from detectors.findings import Kind
from recovery.actions import Stop
from recovery.history import ATTEMPTS_BEFORE_PROGRESS, Attempt, Budget, Outcome, Stage
from recovery.planner import budgets, failures
from recovery.planner.draft import Draft
from recovery.planner.room import nodes_lacking
from recovery.planner.words import counted
from recovery.policy import Mode
from recovery.snapshot import Job, JobState, Way

_STEERABLE = (Cause.NETWORK, Cause.HANG, Cause.HARDWARE)
# Schedulers round times down to the second, and a sample may be stamped before it is taken.
_CLOCK_SLACK = 2
_EXPIRY_MARGIN = 150


def decide_retries(draft: Draft) -> None:
    for attempt in draft.attempts_at(Stage.GAVE_UP):
        if _is_still_there(draft, attempt) and failures.was_misjudged(draft, attempt):
            draft.change(attempt, stage=Stage.WAITING)
    for attempt in draft.attempts_at(Stage.WAITING):
        job = draft.snapshot.jobs.get(attempt.job)
        if attempt.ordered:
            _retry(draft, attempt, job, attempt.decision or "on a person's order", None)
        elif draft.paused:
            draft.change(attempt, decision="waits for `steadyrun resume`")
        elif job and job.state is JobState.RESTARTING:
            draft.change(attempt, decision="waits for its own restart")
        elif attempt.outcome is Outcome.MOVED:
            _retry(draft, attempt, job, "a move spends no budget", None)
        else:
            _decide(draft, failures.reconsider(draft, attempt), job)


def _is_still_there(draft: Draft, attempt: Attempt) -> bool:
    """Its owner has been told of the failure, and has not acted yet."""
    job = draft.snapshot.jobs.get(attempt.job)
    if job is None or not job.managed or job.run != attempt.run:
        return False
    return job.state in (JobState.FAILED, JobState.RUNNING)


def _decide(draft: Draft, attempt: Attempt, job: Job | None) -> None:
    has_evidence = attempt.rule in (failures.NODE_FAULT, failures.HUNG)
    is_held = job is not None and job.state is JobState.HELD
    if not has_evidence and _awaits_telemetry(draft, attempt) and not _is_expiring(draft, job):
        draft.change(attempt, decision="waits for telemetry newer than the failure")
        return
    if not has_evidence and not is_held and draft.policy.failed_jobs is not Mode.ENFORCE:
        stage = Stage.CLOSED if draft.policy.failed_jobs is Mode.OFF else Stage.GAVE_UP
        draft.change(attempt, stage=stage, decision="policy.failed_jobs allows no retry")
        return
    lacking = nodes_lacking(draft, job) if job else 0
    if lacking and attempt.started_at is None and attempt.number > 1:
        # It never had all of its ranks. That is not its failure, and would only happen again.
        _wait(draft, attempt, job, f"waits for {counted(lacking, 'more node')}")
        return
    suspect = _keeps_failing_first(draft, attempt, job)
    sizes, _ = budgets.read_options(attempt.options, draft.policy)
    outage = failures.storage_incident(draft, attempt, Kind.NFS_HUNG, Kind.NFS_SLOW)
    if attempt.cause is Cause.STORAGE and outage:
        attempt = draft.change(attempt, incident=outage.id)
    differs = bool(suspect or (attempt.cause is Cause.STORAGE and attempt.incident))
    verdict = budgets.judge(attempt, draft.earlier(attempt), sizes, draft.policy, differs=differs)
    if not verdict.retry and not is_held:
        draft.change(attempt, stage=Stage.GAVE_UP, decision=verdict.why)
    elif attempt.cause is Cause.STORAGE and outage:
        _wait(draft, attempt, job, f"waits for storage to be healthy: {outage.summary}")
    elif draft.now < (attempt.detected_at or 0) + verdict.backoff:
        _wait(draft, attempt, job, f"backs off for {verdict.backoff:.0f} s ({verdict.why})")
    elif suspect:
        why = f"{verdict.why}, away from {suspect}, which keeps failing first"
        _retry(draft, attempt, job, why, verdict.budget, suspect)
    else:
        _retry(draft, attempt, job, verdict.why, verdict.budget)


def _wait(draft: Draft, attempt: Attempt, job: Job | None, why: str) -> None:
    """A job that its scheduler would purge meanwhile, and that we cannot copy, waits held."""
    attempt = draft.change(attempt, decision=why)
    if job and (job.state is JobState.HELD or _is_expiring(draft, job)):
        draft.change(attempt, way=Way.IN_PLACE)
        draft.actions.append(Stop(job.ref, job.run, Way.IN_PLACE, attempt.reason, attempt.incident))


def _is_expiring(draft: Draft, job: Job | None) -> bool:
    if job is None or job.manifest or job.way is not Way.IN_PLACE or job.expires_at is None:
        return False
    return draft.now > job.expires_at - _EXPIRY_MARGIN


def _retry(
    draft: Draft, attempt: Attempt, job: Job | None, why: str, spent: Budget | None, *suspects: str
) -> None:
    # At a cap a faulty node carries no mark, and the job would land on it again.
    unmarked = [
        node for node in attempt.nodes if node in draft.faults and node not in draft.excluded
    ]
    # Progress ends a suspicion, or a long job would in time keep off every node.
    suspected = () if attempt.progressed else attempt.avoid
    avoid = tuple(dict.fromkeys([*suspected, *suspects, *unmarked]))
    if job and not job.steered_way:
        avoid = ()
    steered = attempt.steered or bool(avoid)
    way = way_for(job, steered) if job else Way.RECREATE
    if way is None or (way is Way.RECREATE and not attempt.manifest):
        obstacle = (job and job.caveat) or "there is no copy of it to put back"
        draft.change(attempt, stage=Stage.GAVE_UP, decision=f"it has no safe restart: {obstacle}")
        return
    if job and job.caveat:
        why = f"{why}; {job.caveat}"
    draft.change(
        attempt,
        stage=Stage.STOPPING,
        decision=why,
        spent=spent,
        way=way,
        avoid=avoid,
        steered=steered,
    )


def way_for(job: Job, steered: bool) -> Way | None:
    return (steered and job.steered_way) or job.way


def _awaits_telemetry(draft: Draft, attempt: Attempt) -> bool:
    """A job often dies before its Xid is scraped, and nodes are not scraped all at once."""
    failed_at = attempt.failed_at or draft.now
    all_scraped_at = failed_at + draft.snapshot.scrape_interval + _CLOCK_SLACK
    has_arrived = (draft.snapshot.telemetry_at or 0) > all_scraped_at
    waited = draft.now - (attempt.detected_at or failed_at)
    return not has_arrived and waited < draft.policy.evidence_wait


def _keeps_failing_first(draft: Draft, attempt: Attempt, job: Job | None) -> str:
    """A node to steer this job away from, if it fits without. Logs never exclude a node."""
    node = attempt.first_to_fail
    if not (job and job.steered_way and node) or node in attempt.avoid:
        return ""
    if attempt.cause not in _STEERABLE or attempt.rule == failures.NODE_FAULT:
        return ""
    before = any(
        one.first_to_fail == node for one in draft.earlier(attempt)[-ATTEMPTS_BEFORE_PROGRESS:]
    )
    return node if before and not nodes_lacking(draft, job, (*attempt.avoid, node)) else ""
