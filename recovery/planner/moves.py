"""Ends live attempts that cannot go on: on a failed node, hung, or on a degrading node."""

from collector.clock import say_duration
from detectors.causes import Cause, Diagnosis, Retry
from detectors.findings import Incident, Kind, Scope, Urgency
from recovery.history import Attempt, Outcome, Stage, Trigger
from recovery.plan import Notice, Topic
from recovery.planner import failures
from recovery.planner.draft import Draft, Fault
from recovery.planner.progress import LIVE_RANKS, progressed_since, ranks_of
from recovery.planner.room import nodes_lacking
from recovery.planner.words import command, counted
from recovery.policy import Mode
from recovery.snapshot import Job, JobState, RankState

# A checkpoint older than this has too much work behind it to throw away; wait for the next.
_FRESH_CHECKPOINT = 600
# A rank can die a scrape or two before its node's fault shows.
_EVIDENCE_LAG = 120


def end_stricken_attempts(draft: Draft) -> None:
    hangs = {
        incident.subject: incident
        for incident in draft.incidents
        if incident.scope is Scope.JOB and incident.kind is Kind.HANG
    }
    for attempt in draft.attempts_at(Stage.LIVE):
        job = draft.snapshot.jobs[attempt.job]
        if not job.managed or job.state is JobState.RESTARTING:
            continue
        fault = _fault_under(draft, attempt, job)
        hang = hangs.get(str(job.ref))
        if draft.paused and not (fault and fault.kind is None):
            continue
        if fault and fault.urgency is Urgency.NOW:
            _leave_now(draft, attempt, fault)
        elif hang and _is_due(draft, attempt, hang):
            attempt = draft.change(failures.fail(draft, attempt, hang.onset), incident=hang.id)
            hung = Diagnosis(Cause.HANG, Retry.YES, failures.HUNG, hang.summary)
            failures.explain(draft, attempt, hung)
        elif fault:
            _leave_at_checkpoint(draft, attempt, job, fault)
        elif _is_steered_into_a_corner(draft, attempt, job):
            move(
                draft,
                attempt,
                "it fits only with the nodes that it was steered away from",
                avoid=(),
            )


def move(draft: Draft, attempt: Attempt, reason: str, **changes: object) -> Attempt:
    """End an attempt that has not failed. It spends no budget."""
    return draft.change(
        attempt,
        stage=Stage.WAITING,
        outcome=Outcome.MOVED,
        reason=reason,
        failed_at=draft.now,
        detected_at=draft.now,
        **changes,
    )


def _fault_under(draft: Draft, attempt: Attempt, job: Job) -> Fault | None:
    """Only excluded nodes count: at a cap, the job could land on the same node again."""
    found = []
    for rank in ranks_of(attempt, job):
        fault = draft.faults.get(rank.node)
        if fault is None or rank.node not in draft.excluded:
            continue
        died_at = rank.ended_at or rank.since
        died_of_it = rank.state is RankState.FAILED and died_at >= fault.onset - _EVIDENCE_LAG
        if rank.state in LIVE_RANKS or (
            died_of_it and not progressed_since(draft, attempt, died_at)
        ):
            found.append(fault)
    return min(found, key=lambda one: (one.urgency is not Urgency.NOW, one.onset), default=None)


def _leave_now(draft: Draft, attempt: Attempt, fault: Fault) -> None:
    reason = f"{fault.node}: {fault.reason}"
    if fault.kind is None:
        move(draft, attempt, reason, ordered=True)
        return
    diagnosis = Diagnosis(Cause.HARDWARE, Retry.YES, failures.NODE_FAULT, reason)
    attempt = failures.fail(draft, attempt, max(fault.onset, fault.known_at - _EVIDENCE_LAG))
    failures.explain(draft, draft.change(attempt, incident=fault.incident), diagnosis)


def _is_steered_into_a_corner(draft: Draft, attempt: Attempt, job: Job) -> bool:
    has_waited = draft.now - attempt.stage_since > draft.policy.start_deadline
    if not (attempt.avoid and attempt.started_at is None and has_waited):
        return False
    return bool(nodes_lacking(draft, job, attempt.avoid)) and not nodes_lacking(draft, job)


def _is_due(draft: Draft, attempt: Attempt, hang: Incident) -> bool:
    enforced = draft.policy.mode(Kind.HANG, hang.urgency) is Mode.ENFORCE
    is_this_attempts = attempt.started_at is not None and hang.detected_at > attempt.started_at
    grace_is_over = draft.now >= hang.detected_at + draft.policy.hang_grace
    has_woken = (attempt.checkpoint_at or 0) > hang.detected_at
    return enforced and is_this_attempts and grace_is_over and not has_woken


def _leave_at_checkpoint(draft: Draft, attempt: Attempt, job: Job, fault: Fault) -> None:
    since = max(fault.known_at, attempt.started_at or 0)
    if job.way is None:
        summary = f"{job.ref} cannot be moved off {fault.node} safely: {job.caveat}."
        _page(draft, attempt, fault, Topic.CANNOT_RESTART, summary, "Move it by hand.")
    elif lacking := nodes_lacking(draft, job):
        summary = (
            f"{job.ref} stays on the degrading node {fault.node}: it lacks "
            f"{counted(lacking, 'node')} to move."
        )
        step = "Free or repair a node. The job then moves at its next checkpoint."
        _page(draft, attempt, fault, Topic.NO_SPARE, summary, step)
    elif _has_just_saved(draft, attempt, job, since):
        if not _another_needs_the_spares(draft):
            reason = f"{fault.node}: {fault.reason}"
            move(draft, attempt, reason, cause=Cause.HARDWARE, incident=fault.incident)
    elif draft.now - max(since, attempt.checkpoint_at or 0) > draft.policy.checkpoint_deadline:
        summary = (
            f"{job.ref} has shown no checkpoint for {say_duration(draft.now - since)}, so it "
            f"still runs on the degrading node {fault.node}."
        )
        step = "Have it save, then restart it."
        _page(draft, attempt, fault, Topic.NO_CHECKPOINT, summary, step, command("retry", job.ref))


def _has_just_saved(draft: Draft, attempt: Attempt, job: Job, since: float) -> bool:
    saved_at = attempt.checkpoint_at or 0
    is_saving = not job.checkpoint and draft.activity(job.ref).writing
    return saved_at >= since and draft.now - saved_at <= _FRESH_CHECKPOINT and not is_saving


def _another_needs_the_spares(draft: Draft) -> bool:
    """A job between two attempts holds no nodes, so those that it needs look free."""
    return any(
        one.stage in (Stage.STOPPING, Stage.STARTING)
        or one.outcome is Outcome.MOVED
        or (one.stage is Stage.LIVE and one.trigger is Trigger.AUTOMATIC and not one.started_at)
        for one in draft.attempts_at(Stage.LIVE, Stage.WAITING, Stage.STOPPING, Stage.STARTING)
        if draft.now - one.stage_since < draft.policy.start_deadline
    )


def _page(
    draft: Draft,
    attempt: Attempt,
    fault: Fault,
    topic: Topic,
    summary: str,
    step: str,
    run: str = "",
) -> None:
    draft.notices.append(
        Notice(
            key=f"{topic}/{attempt.id}",
            topic=topic,
            summary=summary,
            next_step=step,
            page=True,
            command=run,
            node=fault.node,
            job=attempt.job,
            incident=fault.incident,
        )
    )
