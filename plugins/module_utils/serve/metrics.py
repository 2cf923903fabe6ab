"""The few of a server's metrics that tell whether it is busy and whether it moves."""

from __future__ import annotations

import re

from ..health.client import Client
from ..health.outcomes import Unreachable

SAMPLE = re.compile(r"^vllm:(\w+)(?:\{.*\})? (\S+)$", re.MULTILINE)
WORK = ("prompt_tokens_total", "generation_tokens_total", "kv_cache_usage_perc", "request_success_total")


def read(url: str) -> dict[str, float]:
    """Each summed over its labels. Empty if the server does not answer."""
    try:
        text = Client(url, 10, own_certificate=True).request("/metrics").text
    except Unreachable:
        return {}
    sums: dict[str, float] = {}
    for name, value in SAMPLE.findall(text):
        sums[name] = sums.get(name, 0) + float(value)
    return sums


def open_requests(metrics: dict[str, float]) -> int:
    return int(metrics.get("num_requests_running", 0) + metrics.get("num_requests_waiting", 0))


def work_done(metrics: dict[str, float]) -> tuple[float, ...]:
    return tuple(metrics.get(name, 0) for name in WORK)
