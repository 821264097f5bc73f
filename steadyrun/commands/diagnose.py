"""`steadyrun diagnose LOG...`"""

import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from collector.errors import InputError
from collector.files.opening import STDIN, decoder_for, name_of, open_binary
from detectors.causes import Cause, Diagnosis, Retry
from detectors.joblogs import diagnosis
from steadyrun.commands.options import Json, SettingsFile
from steadyrun.settings import load_settings
from steadyrun.terminal import print_json, say, warn

_BLOCK = 1 << 20
_OVERLAP = 400
_BINARY = re.compile(r"[\x01-\x06\x0e-\x1a\x1c-\x1f]")
_RETRY = {
    Retry.YES: "can help",
    Retry.ONCE: "can help, once",
    Retry.ONCE_AFTER_PROGRESS: "can help once, if the run had made progress",
    Retry.NO: "cannot help until the cause is removed",
}

Logs = Annotated[
    list[Path],
    typer.Argument(
        metavar="LOG...", help="The logs of one run: files, plain or compressed, folders, or -."
    ),
]


def diagnose(logs: Logs, as_json: Json = False, settings_file: SettingsFile = None) -> None:
    """Name the cause of a failed run from its logs, and say whether a retry can help."""
    rules = load_settings(settings_file).log_rules
    found = diagnosis.diagnose(dict(_opened(logs)), rules)
    if as_json:
        print_json(asdict(found) | {"host": found.host or None, "log": found.log or None})
    else:
        _print(found)


def _opened(paths: list[Path]) -> Iterator[tuple[str, Iterator[str]]]:
    for path in paths:
        if str(path) == STDIN or not path.is_dir():
            yield name_of(path), _blocks(path, named=True)
        elif files := sorted(file for file in path.rglob("*") if file.is_file()):
            yield from ((str(file), _blocks(file, named=False)) for file in files)
        else:
            raise InputError(f"{path}: the folder is empty. Give the run's logs.")


def _blocks(path: Path, named: bool) -> Iterator[str]:
    """Whole lines. One too long for a block is cut into overlapping parts."""
    with open_binary(path) as stream:
        data = stream.read(_BLOCK)
        decoder = decoder_for(data)
        text = decoder.decode(data)
        if len(_BINARY.findall(text[:4096])) > len(text[:4096]) / 25:
            if named:
                raise InputError(f"{name_of(path)}: not text. Give the run's logs.")
            return
        if named and not text.strip():
            warn(f"{name_of(path)} is empty")
        while data := stream.read(_BLOCK):
            end = max(text.rfind("\n"), text.rfind("\r")) + 1
            yield text[:end] if end else text
            text = text[end if end else -_OVERLAP :] + decoder.decode(data)
        yield text + decoder.decode(b"", final=True)


def _print(found: Diagnosis) -> None:
    say(f"cause: {found.cause}")
    say(f"what:  {found.summary}")
    if found.cause is Cause.NONE:
        return
    say(f"rank:  {'not in the log' if found.rank is None else found.rank}")
    say(f"host:  {found.host or 'not in the log'}")
    say(f"retry: {_RETRY[found.retry]}")
    say(f"\nThe deciding lines, in {found.log} (rule {found.rule}):")
    for line in found.lines:
        say(f"  {line}")
    say(f"\nWhat to do: steadyrun runbook cause-{found.cause}")
