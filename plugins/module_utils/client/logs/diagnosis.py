"""Why a start or a build failed: the cause, the line that shows it, and the fix."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from ...common import commands
from ...common.errors import redact
from ...schema import credentials
from . import advice, builds, phase, signatures
from .attempt import Attempt, LogMatch
from .lines import LogLine, lines
from .signatures import ROOT, WARNING
from .suspects import LONGEST

UNKNOWN, STILL_STARTING = "unknown", "still-starting"
BEGINS = re.compile(
    r"^Started .*(?i:vllm)|Scheduled restart job|^-- Boot |vLLM API server version"
    r"|█ +version \d|^non-default args:|^usage: (?:vllm|\w+\.py)"
)
# A new start that loads weights has got past these.
EARLY = ("unknown-flag", "bad-flag-value", "port-in-use", "gpu-memory-in-use", "no-gpu-in-container", "image-not-found",
         "driver-library-mismatch", "model-access-denied", "unsupported-model", "bad-flag-value/template",
         "model-folder-missing", "ray-cluster-incomplete")  # fmt: skip
LONGEST_QUOTE = 600
MOST_SOURCES = 64
NOT_KNOWN = (
    "Read these lines in their context; `vllm-fleet logs` shows more. If a process died without an error message, the "
    "node's `journalctl -k` may say why."
)
NO_MODULE = (
    "The runtime lacks a Python package. Drop the flag that asks for it, or add it to the runtime's packages; for an "
    "image, with build: {base: IMAGE, packages: [NAME]}."
)
WAIT = (
    "Wait: loading, compiling and capturing can take twenty minutes. site.yml gives up only after "
    "health.stall_timeout without any progress, or health.phase_timeout in one phase."
)
NCCL_HANG = " If it stays at connecting workers, try NCCL_P2P_DISABLE: 1 in the service's env."


@dataclass(frozen=True)
class Diagnosis:
    cause: str
    evidence: str
    fix: str
    summary: str
    phase: str = ""
    failed: bool = True

    def __str__(self) -> str:
        quoted = [f"  {line}" for line in self.evidence.splitlines()]
        return "\n".join(filter(None, [self.headline, *quoted, self.fix]))

    @property
    def headline(self) -> str:
        return self.summary if self.cause == UNKNOWN else f"{self.summary} [{self.cause}]"


@dataclass
class LogScan:
    """One server's starts. Only the last, and the last failure before it, matter."""

    now: Attempt = field(default_factory=Attempt)
    before: Attempt | None = None

    def see(self, line: LogLine) -> None:
        if (self.now.is_over or self.now.ready or self.now.suspects.has_exception) and self._begins_anew(line):
            if self.now.is_over or self.now.ready or line.level != "INFO" or self.now.step >= 0:
                self.before = self.telling if self.telling.failed else None
            self.now = Attempt()
        self.now.see(line)

    @property
    def telling(self) -> Attempt:
        now, before = self.now, self.before
        if not before or now.ready or now.cause or now.suspects.has_own_error:
            return now
        is_early = not before.cause or before.cause.key in EARLY
        return now if is_early and now.step > before.step and now.step >= phase.LOADING else before

    def _begins_anew(self, line: LogLine) -> bool:
        text = line.text.strip()[:LONGEST]
        if line.level in ("", "INFO") and BEGINS.search(text):
            return True
        if line.level == "INFO":
            return self.now.is_over and (phase.milestone(text) or (-1,))[0] == 0
        if builds.is_status(text):
            return False
        if self.now.exited and text.startswith("Traceback (most"):
            return True
        found = signatures.recognise(text) if self.now.ended and self.now.cause and line.level != "WARNING" else None
        # What the kernel and the supervisor say of a death comes late, and is no new start.
        return bool(found and found[0].kind == ROOT and not re.search("Linux|systemd|kernel", found[0].source))


class LogReader:
    """Takes a log in as many parts as it comes in, and keeps little of it."""

    def __init__(self) -> None:
        self._scans: dict[str, LogScan] = {}

    def feed(self, log: str) -> LogReader:
        previous = None
        for line in lines(log):
            if line != previous:
                source = line.source if line.source in self._scans or len(self._scans) < MOST_SOURCES else ""
                self._scans[source] = scan = self._scans.pop(source, None) or LogScan()  # the latest comes last
                scan.see(previous := line)
        return self

    @property
    def attempt(self) -> Attempt:
        """Of several containers, the one with most to tell."""
        attempts = [scan.telling for scan in reversed(self._scans.values())] or [Attempt()]
        return max(attempts, key=_weight)

    def diagnosis(self, died: bool = False, in_build: bool = False) -> Diagnosis:
        """`died`: the caller knows that it failed, whatever the log says."""
        attempt = self.attempt
        if found := attempt.cause:
            return _known(found, attempt, in_build)
        if attempt.built and not (died or attempt.failed or attempt.complained):
            return Diagnosis(UNKNOWN, quote(attempt.built), "", "No failure: the build finished.", failed=False)
        # A ready server that waits for its workers is frozen, or compiling for a request.
        is_doubtful = "broadcast block" in attempt.progress if attempt.ready else attempt.complained
        if died or attempt.failed or is_doubtful or not attempt.progress:
            warned = [item.line.text for item in attempt.findings.values() if item.kind == WARNING]
            likeliest = attempt.suspects.lines
            if not attempt.suspects.has_own_error:
                likeliest = [*warned[-2:], *(likeliest or attempt.last)]
            evidence = "\n".join(dict.fromkeys(quote(text.strip()) for text in likeliest))
            summary = (
                "The cause was not recognized. These lines are the most likely to explain it:"
                if evidence
                else "The log is empty."
            )
            fix = NO_MODULE if "ModuleNotFoundError" in evidence else NOT_KNOWN
            return Diagnosis(UNKNOWN, evidence, fix, summary, attempt.phase, died or attempt.failed)
        evidence, where = quote(attempt.progress), attempt.phase or "starting"
        if attempt.stopping or attempt.ready:
            summary = "No failure: " + ("the server was stopped." if attempt.stopping else "the server became ready.")
            fix = "If it misbehaves, `vllm-fleet probe URL` tests its answers."
            return Diagnosis(UNKNOWN, evidence, fix, summary, where, failed=False)
        fix = WAIT + NCCL_HANG * (where == "connecting workers")
        return Diagnosis(STILL_STARTING, evidence, fix, f"No failure so far. Its phase: {where}.", where, failed=False)


def diagnose(log: str, died: bool = False) -> Diagnosis:
    return LogReader().feed(log).diagnosis(died)


def quote(text: str, place: int = 0) -> str:
    """Without secrets, and of a long line the part around `place`."""
    masked = credentials.masked(redact(text))
    start = max(0, place - LONGEST_QUOTE // 2 - max(0, len(text) - len(masked))) if len(masked) > LONGEST_QUOTE else 0
    return masked[start : start + LONGEST_QUOTE].rstrip()


def _weight(attempt: Attempt) -> tuple[bool, ...]:
    found = attempt.cause
    is_starting = bool(attempt.progress) and not attempt.ready
    return bool(found and found.kind == ROOT), bool(found), attempt.failed, is_starting, attempt.ready


def _known(found: LogMatch, attempt: Attempt, in_build: bool) -> Diagnosis:
    evidence, cause = quote(found.line.text, found.place), found.key.partition("/")[0]
    message = "\n".join([evidence, *map(quote, attempt.suspects.lines)])
    if cause == "port-in-use" and attempt.port:
        message += f"\nport: {attempt.port}"
    fix = advice.fix(found.key, message, in_build)
    return Diagnosis(cause, evidence, fix, advice.ADVICE[found.key].summary, attempt.phase)


# What the kernel knows of a death that left no word in the log: a kill for memory, or a fault of a GPU.

KMSG = "/dev/kmsg"
KERNEL_KILL = re.compile(r"of memory: Kill")
KERNEL_GPU_FAULT = re.compile(
    r"NVRM: (?:Xid|API mismatch|.*(?:fallen off the bus|RmInitAdapter failed|NV_ERR_NO_MEMORY))"
)


def consult_kernel_log(reader: LogReader, seconds: float, died: bool = True, in_build: bool = False) -> Diagnosis:
    """The reader's diagnosis, with the last `seconds` of this machine's kernel log if its own names no root cause."""
    attempt = reader.attempt
    if (died or attempt.failed) and not (attempt.cause and attempt.cause.kind == ROOT):
        is_silent = not attempt.suspects.has_exception  # or else the victim was another process
        lines = [
            text
            for text in recent_kernel_lines(seconds)
            if KERNEL_GPU_FAULT.search(text) or (is_silent and KERNEL_KILL.search(text))
        ]
        reader.feed("\n".join(lines))
    return reader.diagnosis(died, in_build)


def recent_kernel_lines(seconds: float) -> list[str]:
    """Nothing, for a user who may read neither the kernel's buffer nor the journal."""
    with contextlib.suppress(OSError):
        return list(_buffered(time.monotonic() - seconds))
    with contextlib.suppress(commands.CommandError):
        since = f"--since=@{time.time() - seconds:.0f}"
        return commands.run(["journalctl", "--dmesg", "--quiet", "--output=cat", since], timeout=10).splitlines()
    return []


def _buffered(since: float) -> Iterator[str]:
    """A record is `PRIORITY,NUMBER,MICROSECONDS,FLAGS;TEXT`, and each read gives one."""
    with os.fdopen(os.open(KMSG, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as stream:
        while data := stream.read(1 << 14):
            for stamp, text in re.findall(r"(?m)^\d+,\d+,(\d+),[^;]*;(.*)", data.decode(errors="replace")):
                if int(stamp) / 1e6 >= since:
                    yield text
