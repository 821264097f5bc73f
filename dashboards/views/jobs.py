"""Jobs: each chain as a timeline, and where the GPU-hours went."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import altair as alt
import streamlit as st

from collector.clock import say_duration, say_time
from dashboards import charts, markup
from dashboards.frame import Frame, choice, open_frame
from dashboards.markup import (
    Cell,
    Tone,
    badge,
    duration,
    incident_link,
    job_link,
    moment,
    table,
    whole,
)
from recovery.history import Attempt, Outcome, Stage
from recovery.planner.words import command, counted
from steadyrun.reports.goodput import Goodput, JobGoodput, cause_of, goodput
from steadyrun.reports.records import Records, read_records
from steadyrun.reports.retries import retries
from steadyrun.reports.timeline import Part, interrupted, spans
from steadyrun.store.history import load_rank_logs
from steadyrun.store.lookups import job_names

_MOST_JOBS, _MOST_SPANS = 12, 4000
_COLOURS = {
    Part.USEFUL: "#a7d8c5",
    Part.CHECKPOINTING: charts.BLUE,
    Part.LOST: charts.RED,
    Part.DETECTION: charts.PINK,
    Part.WAITING: charts.ORANGE,
    Part.RESTART: charts.SKY,
}
_MEANINGS = {
    Part.USEFUL: "Work that was kept",
    Part.CHECKPOINTING: "The GPUs stood still for a save",
    Part.LOST: "Work since the last checkpoint, done again",
    Part.DETECTION: "From a failure until it was known",
    Part.WAITING: "From then until the next attempt had its GPUs",
    Part.RESTART: "From then until it made progress",
}


def show() -> None:
    frame = open_frame()
    frame.title("Jobs")
    with st.container(horizontal=True), frame.store.reading() as session:
        since = frame.period()
        job = choice("Job", "job", job_names(session, since), "All")
    records = read_records(frame.store, since)
    if job:
        records = replace(
            records,
            attempts=[one for one in records.attempts if str(one.job) == job],
            checkpoints=[one for one in records.checkpoints if one.job == job],
        )
    if not records.attempts:
        text = "No job ran in this period. Choose a longer one. Jobs are recorded only by"
        markup.empty(text, "steadyrun run")
        return
    report = goodput(records)
    _figures(records, report)
    if job:
        _last_failure(frame, records.attempts)
    _timelines(records, [one.job for one in report.jobs])
    _split(report)
    _attempts(records)


def _figures(records: Records, report: Goodput) -> None:
    automatic = retries(records).automatic
    failures = sum(loss.failures for loss in report.by_cause)
    markup.cards(
        (
            "Goodput",
            markup.percent(report.gpu_hours.goodput),
            f"of {report.gpu_hours.total:,.0f} GPU-hours",
        ),
        (
            "GPU-hours lost",
            whole(report.lost_to_failures),
            f"to {counted(failures, 'interruption')}",
        ),
        ("GPU-hours checkpointing", whole(report.gpu_hours.checkpointing), "paused for saves"),
        (
            "Chains recovered",
            f"{automatic.recovered} of {automatic.recovered + automatic.failed}"
            if automatic.chains
            else None,
            f"by {counted(automatic.attempts, 'automatic attempt')}",
        ),
        ("Median gap", duration(automatic.median_gap), "from a stop to the automatic retry"),
    )


def _last_failure(frame: Frame, attempts: Sequence[Attempt]) -> None:
    last = next((one for one in reversed(attempts) if one.outcome is Outcome.FAILED), None)
    if last is None:
        return
    stuck = last is attempts[-1] and last.stage is Stage.GAVE_UP
    lead = f"{'Gave up after' if stuck else 'Last failure:'} attempt {last.number}, {last.reason}."
    runbook = markup.link(f"Runbook: {cause_of(last)}", "runbooks", name=f"cause-{cause_of(last)}")
    markup.banner(
        "bad" if stuck else "plain", lead, runbook, command("retry", last.job) if stuck else ""
    )
    if last.lines:
        markup.log_lines(last.lines)
    with frame.store.reading() as session:
        tails = load_rank_logs(session, last.id)
    if tails:
        with st.expander("The end of each rank's log"):
            rank = st.selectbox("Rank", sorted(tails), width=400)
            markup.log_lines([tails[rank]])


def _timelines(records: Records, jobs: Sequence[str]) -> None:
    shown = jobs[:_MOST_JOBS]
    found = [span for span in spans(records) if str(span.attempt.job) in shown]
    if not found:
        return
    found = sorted(found, key=lambda span: span.end)[-_MOST_SPANS:]
    start, end = min(span.start for span in found), found[-1].end
    markup.heading("Chains")
    which = f"The {len(shown)} of {len(jobs):,} jobs that wasted most. " * (len(jobs) > len(shown))
    markup.note(
        f"{which}Thin bars are useful work, thick ones time lost. ▼ marks each interruption."
    )
    rows = charts.data(
        {
            "job": str(span.attempt.job),
            "part": span.part,
            "start": span.start * 1000,
            "end": span.end * 1000,
            "thickness": 10 if span.part is Part.USEFUL else 20,
            "attempt": span.attempt.number,
            "from": say_time(span.start),
            "lasted": say_duration(span.end - span.start),
        }
        for span in found
    )
    x = charts.time_axis("start", start, end)
    y = alt.Y("job:N", title=None, scale=alt.Scale(domain=sorted(set(rows.job)))).axis(
        labelLimit=260
    )
    colours = charts.scale({p: c for p, c in _COLOURS.items() if p is not Part.CHECKPOINTING})
    layers = [
        alt.Chart(rows)
        .mark_bar(yOffset=12, minBandSize=1)
        .encode(
            x,
            y,
            alt.X2("end:T"),
            alt.Size("thickness:Q", scale=None),
            alt.Color("part:N", scale=colours, legend=alt.Legend(title=None, orient="top")),
            tooltip=["job:N", "attempt:Q", "part:N", "from:N", "lasted:N"],
        ),
        *_causes(records.attempts, shown, start, end, x, y),
    ]
    charts.draw(alt.layer(*layers), height=110 + 62 * rows.job.nunique())


def _causes(
    attempts: Sequence[Attempt], jobs: Sequence[str], start: float, end: float, x: alt.X, y: alt.Y
) -> list[alt.Chart]:
    rows = []
    labelled_at: dict[str, float] = {}
    for one in attempts:
        job, at = str(one.job), one.failed_at or one.ended_at or 0
        if job in jobs and interrupted(one) and start <= at <= end:
            has_room = at - labelled_at.get(job, -end) > 0.055 * (end - start)
            labelled_at |= {job: at} if has_room else {}
            cause = cause_of(one)
            rows.append(
                {
                    "job": job,
                    "start": at * 1000,
                    "cause": cause,
                    "why": one.reason,
                    "label": cause * has_room,
                }
            )
    if not rows:
        return []
    base = alt.Chart(charts.data(rows)).encode(x, y, tooltip=["job:N", "cause:N", "why:N"])
    return [
        base.mark_point(
            shape="triangle-down", filled=True, color=charts.GREY, opacity=1, size=60, yOffset=-3
        ),
        base.mark_text(dy=-15, color=charts.GREY, fontWeight="bold").encode(text="label:N"),
    ]


def _split(report: Goodput) -> None:
    total = report.gpu_hours.total or 1

    left, right = st.columns([3, 2], gap="large")
    with left:
        table(
            "Goodput split",
            list(Part),
            {
                "Part": str,
                "Share": lambda part: markup.bar(report.gpu_hours[part] / total, _COLOURS[part]),
                "GPU-hours": lambda part: whole(report.gpu_hours[part]),
                "Meaning": _MEANINGS.get,
            },
            "",
        )
    with right:
        table(
            "Losses by cause",
            report.by_cause,
            {
                "Cause": lambda loss: loss.label,
                "Interruptions": lambda loss: loss.failures,
                "GPU-hours lost": lambda loss: whole(loss.gpu_hours),
            },
            "No job was interrupted in this period.",
        )
    intervals = {one.job: one for one in report.intervals}
    table(
        "GPU-hours by job",
        report.jobs,
        {
            "Job": lambda job: job_link(job.job),
            "GPUs": lambda job: job.gpus,
            "Goodput": lambda job: markup.percent(job.gpu_hours.goodput),
            **{part.capitalize(): _hours_in(part) for part in Part},
            "Saves every": lambda job: (one := intervals.get(job.job)) and duration(one.current),
            "Best interval": lambda job: (
                (one := intervals.get(job.job)) and duration(one.recommended)
            ),
        },
        "No job has started yet.",
    )
    for text in report.notes:
        markup.note(text)


def _hours_in(part: Part) -> Callable[[JobGoodput], object]:
    return lambda job: whole(job.gpu_hours[part])


def _attempts(records: Records) -> None:
    table(
        "Attempts",
        [
            one
            for one in reversed(records.attempts)
            if (one.ended_at or records.until) >= records.since
        ],
        {
            "Started": lambda one: moment(one.started_at),
            "Job": lambda one: job_link(str(one.job)),
            "Attempt": lambda one: one.number,
            "Trigger": lambda one: one.trigger,
            "Ran": lambda one: duration(
                one.started_at and (one.ended_at or records.until) - one.started_at
            ),
            "Outcome": _outcome,
            "Cause": lambda one: cause_of(one) if interrupted(one) else None,
            "Why": lambda one: incident_link(one.reason, one.incident),
            "Then": lambda one: one.decision,
        },
        "No attempt in this period.",
    )


def _outcome(attempt: Attempt) -> Cell:
    if attempt.outcome is None:
        return badge("info", "Running") if attempt.started_at else badge("plain", "Queued")
    tones: dict[Outcome, Tone] = {Outcome.SUCCEEDED: "good", Outcome.FAILED: "bad"}
    return badge(tones.get(attempt.outcome, "plain"), attempt.outcome.capitalize())
