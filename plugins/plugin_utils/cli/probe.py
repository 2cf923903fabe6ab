"""vllm-fleet probe: the health checks, for any vLLM server."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
from pathlib import Path

from ...module_utils.client.health.checks import CHECK_NAMES
from ...module_utils.client.health.client import base_url
from ...module_utils.client.health.expectation import Expectation
from ...module_utils.client.health.report import Report
from ...module_utils.client.health.verify import verify
from ...module_utils.common.errors import FleetError
from ...module_utils.common.text import decode_exactly
from ...module_utils.schema.args import amount

HELP = "Verify any vLLM server with real requests."
DETAILS = """
  vllm-fleet probe spark01:18080 --model coder --context 256K --tools

It exits with 1 if a check fails. --json prints `{url, ok, verdict, checks, sampling}`. A bare host means port 8000.
32K is 32768, and 32k is 32000. It uses no proxy, follows no redirect and has no client certificate. To trust a
private certificate authority, set SSL_CERT_FILE.
"""

KEY_VARIABLE = "VLLM_API_KEY"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    switch = argparse.BooleanOptionalAction
    add_server_options(parser)
    parser.add_argument(
        "--model", action="append", default=[], metavar="NAME", help="a model name that the server must list"
    )
    parser.add_argument(
        "--context",
        type=_context,
        default=0,
        metavar="TOKENS",
        help="the context length that it must have, such as 32K",
    )
    parser.add_argument("--tools", action=switch, help="require or skip tool calls (default: detect)")
    parser.add_argument("--reasoning", action=switch, help="require or skip separate reasoning (default: detect)")
    parser.add_argument(
        "--skip",
        action="extend",
        type=_checks,
        default=[],
        metavar="CHECKS",
        help=f"checks to leave out, with commas between them: {', '.join(CHECK_NAMES)}",
    )
    parser.add_argument(
        "--timeout",
        type=seconds,
        default=300,
        metavar="SECONDS",
        help="how long a request may wait on an idle server (default: 300)",
    )


def add_server_options(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False
    parser.epilog = f"The API key comes from {KEY_VARIABLE} or from --key-file, never from the command line."
    parser.add_argument("url", metavar="URL", help="the server, such as spark01:8000 or https://llm.example.org/v1")
    parser.add_argument("--key-file", type=Path, metavar="FILE", help="a file that holds the API key")
    parser.add_argument("--insecure", action="store_true", help="accept any TLS certificate")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    url, key = base_url(arguments.url), read_key(arguments.key_file)
    expectation = Expectation(
        names=arguments.model,
        context=arguments.context,
        tools=arguments.tools,
        reasoning=arguments.reasoning,
        overrides=None,
        own_certificate=arguments.insecure,
        skip=arguments.skip,
        request_timeout=arguments.timeout,
    )
    report = verify(url, expectation, key)
    if arguments.json:
        print(
            json.dumps({"url": url, "ok": report.ok, "verdict": report.verdict, **dataclasses.asdict(report)}, indent=2)
        )
    else:
        print(_text(url, report))
    return 0 if report.ok else 1


def read_key(file: Path | None) -> str:
    if file is None:
        return os.environ.get(KEY_VARIABLE, "").strip()
    lines = decode_exactly(file.read_bytes(), str(file)).strip().splitlines()
    if len(lines) != 1:
        raise FleetError(f"{file} should hold one line, the API key.")
    return lines[0]


def _text(url: str, report: Report) -> str:
    lines = [f"{check.name:<11} {check.status:<13} {check.detail}" for check in report.checks]
    if any("demands an API key" in check.detail for check in report.failures):
        lines.append(f"Put the key in {KEY_VARIABLE}, or name its file with --key-file.")
    if any(parameter.value is not None for parameter in report.sampling):
        lines += ["", *(f"{item.name:<19} {item.value!s:<5} {item.source}" for item in report.sampling)]
    elif report.sampling:
        lines += ["", "The sampling parameters are unknown: a server tells them only with --enable-scale-out."]
    return "\n".join([*lines, "", f"{url} {report.summary}"])


def _context(text: str) -> int:
    if length := amount(text):
        return length
    raise argparse.ArgumentTypeError(f"{text} is not a length such as 32768 or 32K")


def seconds(text: str) -> int:
    if text.isdecimal() and 0 < int(text) <= 86400:
        return int(text)
    raise argparse.ArgumentTypeError(f"{text} is not a number of seconds from 1 to 86400")


def _checks(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if unknown := [name for name in names if name not in CHECK_NAMES]:
        raise argparse.ArgumentTypeError(f"there is no check {unknown[0]}; the checks are {', '.join(CHECK_NAMES)}")
    return names
