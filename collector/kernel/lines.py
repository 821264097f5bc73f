"""A log's bytes as lines of text, however an editor, a terminal or a crash left them."""

import codecs
import re
from collections.abc import Iterator
from typing import BinaryIO

from collector.errors import InputError

LONGEST_LINE = 2**20
"""Characters. The kernel's own lines stop at 1,024, but a journal holds programs' lines too."""
_BLOCK = 2**18
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,32}[mK]")


def encoding_of(head: bytes) -> str:
    """PowerShell saves redirected output as UTF-16."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16-le" if head.startswith(codecs.BOM_UTF16_LE) else "utf-16-be"
    even, odd = head[0:16:2], head[1:16:2]
    if len(odd) == 8 and any(even) != any(odd):
        return "utf-16-le" if any(even) else "utf-16-be"
    return "utf-8"


def tidy_lines(text: str) -> list[str]:
    """Without `dmesg --color`'s codes, the marks of joined files, or the NULs of a crash."""
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    return text.replace("\0", "").replace("\ufeff", "").replace("\r", "\n").split("\n")


def read_lines(stream: BinaryIO, name: str) -> Iterator[str]:
    """The lines that are not empty."""
    block = stream.read(_BLOCK)
    decoder = codecs.getincrementaldecoder(encoding_of(block))(errors="replace")
    unfinished = ""
    while block:
        lines = tidy_lines(unfinished + decoder.decode(block))
        if len(lines[0]) > LONGEST_LINE:
            raise InputError(
                f"{name}: a line is longer than {LONGEST_LINE:,} characters, which no kernel "
                "log has. Check that this is the right file."
            )
        unfinished = lines.pop()
        yield from filter(None, lines)
        block = stream.read(_BLOCK)
    if unfinished:
        yield unfinished
