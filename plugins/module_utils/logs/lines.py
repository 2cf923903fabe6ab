"""A log's lines as the program wrote them, without what journals, containers and loggers put in front."""

from __future__ import annotations

import re
from dataclasses import dataclass

COLOUR = re.compile(r"(?:\x1b|#033)\[[0-9;?]*[A-Za-z]")
PREFIX = re.compile(
    r"""(?: (?: [A-Z][a-z]{2}\ [ \d]\d\ [\d:.]{8,} | \d{4}-\d\d-\d\dT\S+ ) \ \S+\ [^\s\[]+\[\d+]:\ ? )?  # journalctl
        (?: [A-Za-z][\w.-]*[-_]\d+\ +\|\ ? )?                                                   # docker compose
        (?: \d{4}-\d\d-\d\dT[\d:.]+Z\ ? )?                                                      # docker logs -t
        (?P<process> (?: \([\w:. -]+\ pid=\d+[^)]*\)\ ? | \[rank\d+]:\ ? )* )
        (?: (?P<level>DEBUG|INFO|WARNING|ERROR|CRITICAL) \ \d\d-\d\d\ [\d:.]+\ \[?[\w./-]+:\d+]\ ? )?""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Line:
    text: str
    process: str
    level: str


def lines(log: str) -> list[Line]:
    """Each redrawing of a progress bar counts as a line."""
    matches = (PREFIX.match(line) for line in COLOUR.sub("", log).splitlines())
    return [
        Line(match.string[match.end() :].rstrip(), match["process"].strip(), match["level"] or "")
        for match in matches
        if match
    ]
