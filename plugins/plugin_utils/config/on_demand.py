"""What a service with state: on_demand must, and must not, say."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ...module_utils.common.humanize import seconds_in
from ...module_utils.schema.spec import Service
from ...module_utils.schema.validator import KeyPath

NEVER = "never"
LONGEST = seconds_in("7d")
# Clients reach it only through the front, which speaks plain HTTP at the root of its port.
NOT_THROUGH_THE_FRONT = ("headless", "uds", "grpc", "grpc-port", "root-path")


def respelt(state: Any) -> Any:
    """The command's option has a dash."""
    return "on_demand" if isinstance(state, str) and state.lower() == "on-demand" else state


def read_time(value: Any, at: KeyPath, other: str = "") -> int:
    if not 0 < (seconds := seconds_in(str(value).strip().lower())) <= LONGEST:
        at.error(f"should be a time with its unit, such as 90s, 30m or 2h, of at most 7d{other}.")
    return seconds


def read_idle(value: Any, at: KeyPath) -> int:
    return 0 if str(value).strip().lower() == NEVER else read_time(value, at, f", or {NEVER}")


def check(service: Service, given: Collection[str], at: KeyPath) -> None:
    if not service.is_on_demand:
        if service.state == "started" and "idle" in given:
            (at / "idle").warn("does nothing, since the service always runs. Add state: on_demand.")
        return
    if service.nodes:
        (at / "state").error("cannot be on_demand for a service that spans nodes. Use started.")
    for flag, value in service.args.items():
        if flag.startswith("ssl-"):
            (at / "args" / flag).error("cannot be used on demand. For TLS, put vllm_gateway with tls in front of it.")
        elif flag in NOT_THROUGH_THE_FRONT and value:
            (at / "args" / flag).error("cannot be used on demand. Remove it, or use state: started.")
    if service.sleep_level and "api_key" not in given:
        (at / "sleep_level").error("opens endpoints that control the server, so it needs a key. Add api_key: auto.")
