"""Checkpoints, and apart from them their profiles, so that a year's list stays quick."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Index
from sqlmodel import Field, Session, col, select

from detectors.checkpoints.checkpoint import Bottleneck, Checkpoint, CheckpointKind, Profile
from steadyrun.store.records import RecordRow, load, save, storable, table_of


class CheckpointRow(RecordRow, table=True):
    __tablename__ = "checkpoint"
    __table_args__ = (Index("ix_checkpoint_job_ended_at", "job", "ended_at"),)

    job: str
    kind: str
    started_at: float = Field(index=True)
    ended_at: float
    bytes: float
    export: str
    nodes: int
    gpus: int
    paused: float | None
    bottleneck: str
    link_share: float | None
    asynchronous: bool


class ProfileRow(RecordRow, table=True):
    __tablename__ = "checkpoint_profile"

    started_at: float = Field(index=True)


@dataclass(frozen=True)
class _Stored:
    id: str
    profile: Profile


def save_checkpoints(session: Session, checkpoints: Iterable[Checkpoint]) -> None:
    """Saving one again is harmless, also when a restarted operator saw only its last part."""
    for one in checkpoints:
        if one.profile and one.profile.partial and _overlaps_another(session, one):
            continue
        times = {"started_at": one.start, "ended_at": one.end}
        save(session, CheckpointRow, replace(one, profile=None), **times)
        if one.profile:
            save(session, ProfileRow, _Stored(one.id, one.profile), started_at=one.start)


def read_checkpoint(session: Session, checkpoint_id: str) -> Checkpoint | None:
    """With its evidence and its profile."""
    checkpoint_id = storable(checkpoint_id)
    found = load(session, CheckpointRow, Checkpoint, col(CheckpointRow.id) == checkpoint_id)
    kept = load(session, ProfileRow, _Stored, col(ProfileRow.id) == checkpoint_id)
    return replace(found[0], profile=kept[0].profile if kept else None) if found else None


def read_checkpoints(
    session: Session,
    since: float | None = None,
    until: float | None = None,
    job: str | None = None,
    limit: int | None = None,
) -> list[Checkpoint]:
    """The newest `limit`, oldest first, without their evidence and profiles."""
    table = table_of(CheckpointRow)
    query = table.select().with_only_columns(*(one for one in table.c if one.name != "details"))
    query = query.where(*_between(since, until))
    if job is not None:
        query = query.where(table.c.job == storable(job))
    rows = session.connection().execute(query.order_by(table.c.started_at.desc()).limit(limit))
    make: Callable[..., Checkpoint] = Checkpoint
    kinds = {kind.value: kind for kind in CheckpointKind}
    bottlenecks = {bottleneck.value: bottleneck for bottleneck in Bottleneck}
    return [
        make(key, name, kinds[kind], *figures, bottlenecks[verdict], share, asynchronous)
        for key, name, kind, *figures, verdict, share, asynchronous in reversed(rows.all())
    ]


def read_pauses(
    session: Session, since: float | None = None, until: float | None = None
) -> dict[str, list[tuple[float, float, float | None]]]:
    """For each job, the start, end and GPU pause of its saves, oldest first."""
    row = CheckpointRow
    query = select(row.job, row.started_at, row.ended_at, row.paused)
    query = query.where(row.kind == CheckpointKind.SAVE, *_between(since, until))
    pauses = defaultdict(list)
    for job, start, end, paused in session.connection().execute(query).all():
        pauses[job].append((start, end, paused))
    return {job: sorted(saves, key=lambda save: save[0]) for job, saves in pauses.items()}


def _between(since: float | None, until: float | None) -> list[Any]:
    start = col(CheckpointRow.started_at)
    return [start >= (since or 0), *([] if until is None else [start <= until])]


def _overlaps_another(session: Session, one: Checkpoint) -> bool:
    row = CheckpointRow
    query = select(row.id).where(
        row.job == storable(one.job),
        row.kind == one.kind,
        row.export == storable(one.export),
        row.ended_at > one.start,
        row.started_at < one.end,
    )
    return session.exec(query.limit(1)).first() is not None
