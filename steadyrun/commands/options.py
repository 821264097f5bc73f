"""Flags that several commands share, so that each is spelled and explained one way."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from collector.errors import InputError

T = TypeVar("T")

SettingsFile = Annotated[
    Path | None,
    typer.Option("--settings", metavar="FILE", help="A YAML settings file [STEADYRUN_SETTINGS]."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Database = Annotated[
    str | None,
    typer.Option("--database", metavar="URL", help="The store: sqlite:///FILE or postgresql://…"),
]
Prometheus = Annotated[
    str | None, typer.Option("--prometheus", metavar="URL", help="The Prometheus to read.")
]
Kubeconfig = Annotated[
    Path | None,
    typer.Option("--kubeconfig", metavar="FILE", help="Default: in-cluster credentials."),
]
Scheduler = Annotated[
    str | None,
    typer.Option("--scheduler", metavar="NAME", help="kubernetes (the default) or slurm."),
]
Webhook = Annotated[
    str | None, typer.Option("--webhook", metavar="URL", help="Post every alert here as JSON.")
]


def parsed(flag: str, text: str, parse: Callable[[str], T]) -> T:
    """A flag's value, or an error that names the flag."""
    try:
        return parse(text)
    except ValueError as error:
        raise InputError(f"{flag}: {error}.") from error
