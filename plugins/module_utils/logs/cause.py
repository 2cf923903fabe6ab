"""The lines of a log that say why a server died. They are seldom the last ones."""

from __future__ import annotations

import re

from .lines import Line, lines

EXCEPTION = re.compile(r"(?:\w+\.)*(?:[A-Z]\w*)?(?:Error|Exception|Interrupt)(?::|$)")
TRACEBACK = "Traceback (most recent call last)"
# Deaths without a Python exception: argparse, Docker, systemd, the loader, a signal.
FATAL = re.compile(
    r"^[\w. -]{1,40}: (?:error|requirement error|initialization error): |^(?:docker: )?Error response from daemon"
    r"|^exec \S+: |Failed (?:at step|to locate executable)|error while loading shared libraries|: command not found"
    r"|^Fatal Python error|Segmentation fault|Segfault encountered|Illegal instruction|Bus error|\bKilled\b"
    r"|OOM killer|^terminate called|died unexpectedly"
)
# Errors that only pass on another process's death.
ECHO = re.compile(
    r"[Ss]ee (?:root cause above|stack trace)|EngineDeadError|KeyboardInterrupt|CancelledError|: cancelled$"
)
ENDING = re.compile(r"shut(?:ting )?down|exited|terminating", re.IGNORECASE)
# Within a long message, such as a compiler's, these are the lines that tell.
TELLING = re.compile(r"\b(?:error|fatal)\s*:|^Killed|^FAILED: \[code=137]|what\(\):|Value error,|Assertion failed,")
END_OF_MESSAGE = re.compile(
    rf"{re.escape(TRACEBACK)}|The above exception|During handling|Process \S+:$|\[?[WIE]\d{{3,4}} |INFO:"
)
NOISE = re.compile(r"For further information visit|^Failed to import Triton kernels|resource_tracker|^$")
PYDANTIC_TAIL = re.compile(r" \[type=\w+, input_value=.*")
MOST_LINES = 4
LONGEST_LINE = 600


def cause(log: str) -> str:
    """The last lines if nothing stands out, and nothing for an empty log."""
    entries = _since_last_ready(lines(log))
    texts = [line.text.strip() for line in entries]
    last = [text for text in texts if not NOISE.search(text)][-MOST_LINES:]
    found = _exception(entries) or _fatal(entries) or last
    return "\n".join(_shorten(PYDANTIC_TAIL.sub("", text)) for text in dict.fromkeys(found))


def _since_last_ready(entries: list[Line]) -> list[Line]:
    """A server that became ready has survived whatever it logged before."""
    ready = [index for index, line in enumerate(entries) if "Application startup complete" in line.text]
    return entries[ready[-1] :] if ready else entries


def _exception(entries: list[Line]) -> list[str]:
    """The first exception that its process did not outlive. The later ones are its consequences."""
    start = next((index for index in range(len(entries)) if _is_deadly(entries, index)), None)
    if start is None:
        return []
    found = _message(entries, start)
    if wrapper := _wrapper(entries, start):
        found.append(wrapper)
    if "NCCL" in found[0]:  # its exceptions say nothing; the warning before them does
        found[:0] = [line.text[line.text.index("NCCL WARN") :] for line in entries[:start] if "NCCL WARN" in line.text][
            :1
        ]
    return found


def _is_deadly(entries: list[Line], index: int) -> bool:
    raised = entries[index]
    if not EXCEPTION.match(raised.text) or ECHO.search(raised.text) or raised.level in ("DEBUG", "INFO", "WARNING"):
        return False
    for line in entries[index + 1 :]:
        if ECHO.search(line.text) or ENDING.search(line.text):
            break
        if line.level == "INFO" and line.process == raised.process:
            return False
    return True


def _message(entries: list[Line], start: int) -> list[str]:
    first, rest = entries[start], []
    for line in entries[start + 1 :]:
        if line.process != first.process:
            continue
        if line.level != first.level or END_OF_MESSAGE.match(line.text) or EXCEPTION.match(line.text):
            break
        if not NOISE.search(line.text):
            rest.append(line.text.strip())
    return [first.text, *([text for text in rest if TELLING.search(text)] or rest)[: MOST_LINES - 2]]


def _wrapper(entries: list[Line], start: int) -> str:
    """The end of a chain of exceptions. Its start can be as bare as KeyError: 'qwen3_5'."""
    wrapper, is_chained = "", False
    for line in entries[start + 1 :]:
        if line.process != entries[start].process:
            continue
        if line.text.startswith(("The above exception", "During handling")):
            is_chained = True
        elif EXCEPTION.match(line.text):
            if not is_chained:
                break
            wrapper, is_chained = wrapper if ECHO.search(line.text) else line.text, False
    return wrapper


def _fatal(entries: list[Line]) -> list[str]:
    texts = [line.text.strip() for line in entries if line.level not in ("INFO", "WARNING", "DEBUG")]
    return list(dict.fromkeys(text for text in texts if FATAL.search(text) or "what():" in text))[:MOST_LINES]


def _shorten(text: str) -> str:
    return text if len(text) <= LONGEST_LINE else text[:LONGEST_LINE] + "..."
