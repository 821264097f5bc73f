"""What the scheduler knows: other agents' conditions, and which nodes it no longer has."""

from collections.abc import Collection

from detectors.context import Condition
from detectors.findings import Finding, Kind, Urgency
from detectors.incidents.intake import Intake
from detectors.signs import sign_of


def follow_scheduler(intake: Intake, reporting: Collection[str], now: float) -> None:
    """A condition stands while it is set. A deleted node cannot be seen clean, so it is let go."""
    context, ledger = intake.around.context, intake.ledger
    if not context:
        return
    for node, about in context.items():
        for condition in about.conditions:
            lasts = now - condition.since + intake.limits.clear_after
            intake.take([sign_of(_finding_of(condition), node, lasts, own=condition.fatal)])
    for node in list(ledger.book.nodes):
        set_now = {each.name for each in context[node].conditions} if node in context else ()
        is_gone = node not in context and node not in reporting
        over = []
        for standing in ledger.standings(node):
            if standing.finding.kind is Kind.NODE_CONDITION:
                standing.pinned = standing.finding.device in set_now
                over += [] if standing.pinned else [standing]
            elif is_gone and standing.lapses_at is None:
                over.append(standing)
        ledger.end(node, over, now)


def _finding_of(condition: Condition) -> Finding:
    return Finding(
        Kind.NODE_CONDITION,
        condition.since,
        condition.since,
        f"condition {condition.name}: {condition.message}",
        Urgency.NOW if condition.fatal else Urgency.NONE,
        device=condition.name,
    )
