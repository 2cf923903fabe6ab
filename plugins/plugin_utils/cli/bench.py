"""vllm-fleet bench: how fast any vLLM server is."""

from __future__ import annotations

import argparse
import dataclasses
import json
import sys

from ...module_utils.client.bench.bench import measure
from ...module_utils.client.bench.results import LOAD_LIMITS, Load, Measurement
from ...module_utils.client.health.client import Client, base_url
from ...module_utils.common.errors import FleetError
from ...module_utils.schema.args import amount
from ..summary import table
from .probe import KEY_VARIABLE, add_server_options, read_key, seconds

HELP = "Measure how fast any vLLM server reads prompts and writes answers."
DETAILS = """
  vllm-fleet bench spark01:8000 --depth 512,4K,32K --concurrency 1,4

Each figure is the median of the rounds, with their standard deviation. `ttft` is the seconds to the first token.
`prefill` is all prompt tokens over the time until every request has its first token. `decode` is one request's tokens
a second after its first chunk. `throughput` is all output tokens over the whole round. `acceptance` and `preemptions`
come from /metrics.

--json prints `{url, time, model, points, notes}`. `is_disturbed` says whether others used the server meanwhile, and
is null where nobody can tell. There can be 64 pairs of depth and concurrency, each of up to 8M tokens in all.
"""

DEFAULT = Load()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_server_options(parser)
    add = parser.add_argument
    for name, meaning, default in (
        ("depth", "tokens in a prompt, such as 512,4K,32K", DEFAULT.depths),
        ("concurrency", "requests at once, such as 1,4,16", DEFAULT.concurrencies),
    ):
        add(f"--{name}", action="extend", type=_numbers, metavar="LIST", help=_help(name, meaning, default[0]))
    for name, meaning in (
        ("rounds", "rounds for each depth and concurrency"),
        ("output_tokens", "most tokens in an answer"),
    ):
        usual, flag = getattr(DEFAULT, name), name.replace("_", "-")
        add(f"--{flag}", type=_number, default=usual, metavar="N", help=_help(name, meaning, usual))
    add("--model", default="", metavar="NAME", help="the model to measure (default: the first)")
    add(
        "--timeout",
        type=seconds,
        default=120,
        metavar="SECONDS",
        help="how long to wait for any progress (default: 120)",
    )


def run(arguments: argparse.Namespace) -> int:
    client = Client(base_url(arguments.url), arguments.timeout, read_key(arguments.key_file), arguments.insecure)
    depths, concurrencies = arguments.depth or DEFAULT.depths, arguments.concurrency or DEFAULT.concurrencies
    load = Load(depths, concurrencies, arguments.rounds, arguments.output_tokens)
    try:
        measurement = measure(client, load, arguments.model, lambda line: print(line, file=sys.stderr))
    except FleetError as error:
        if "demands an API key" in str(error):
            raise FleetError(f"{error} Put the key in {KEY_VARIABLE}, or name its file with --key-file.") from None
        raise
    if arguments.json:
        print(json.dumps({"url": client.url, **dataclasses.asdict(measurement)}, indent=2))
    else:
        print(_text(client.url, measurement))
    return 0


def _text(url: str, measurement: Measurement) -> str:
    lines = [table.render(table.measurement_rows(measurement)), "", *measurement.notes]
    if any(point.is_disturbed is None for point in measurement.points):
        lines.append("The server's metrics do not tell whether it handled other requests too.")
    return "\n".join([*lines, f"{measurement.model} at {url}: medians of the rounds, ± their standard deviation."])


def _help(name: str, meaning: str, default: int) -> str:
    least, most = LOAD_LIMITS[name]
    return f"{meaning} ({least} to {most}; default: {default})"


def _number(text: str) -> int:
    if len(text) < 20 and (number := amount(text)):
        return number
    raise argparse.ArgumentTypeError(f"{text or 'nothing'} is not a number above 0, such as 8 or 4K")


def _numbers(text: str) -> list[int]:
    return [_number(item) for item in text.split(",")]
