"""What Prometheus scrapes, and the alerts. docs/how-to/monitor.md gives the reason for each limit."""

from __future__ import annotations

from pathlib import Path

from ...module_utils.client.health.metrics import WORK
from ...module_utils.common.serialize import Data
from ...module_utils.schema.parts import GATEWAY
from ...module_utils.system import pressure
from ..inventory.endpoints import Endpoint, authority

SERVER = "{{ $labels.service }} on {{ $labels.host }}"
LOW_MEMORY = int(2 * pressure.READY_SERVER.floor)


def alert_rules(start_minutes: int) -> Data:
    servers, hosts = f'job="{SERVERS_JOB}"', f'job="{HOSTS_JOB}"'

    def ours(name: str) -> str:
        return f"vllm:{name}{{{servers}}}"

    # Tokens are counted only once a prefill ends. Until then, each of its chunks moves the cache's usage.
    moving = [f"sum without (finished_reason) (changes({ours(name)}[5m])) > 0" for name in WORK]
    asleep = f'max without (sleep_state) (vllm:engine_sleep_state{{{servers}, sleep_state="awake"}}) == 0'
    frozen = " unless ".join([f"{ours('num_requests_running')} + {ours('num_requests_waiting')} > 0", *moving, asleep])
    available, total = (f"node_memory_{name}_bytes{{{hosts}}}" for name in ("MemAvailable", "MemTotal"))
    alerts = [
        _alert(
            "VllmDown",
            f'up{{{servers}, role="server"}} == 0',
            start_minutes,
            "critical",
            f"{SERVER} has not answered for longer than a start takes. See gpufleet.vllm.status.",
        ),
        _alert(
            "VllmOnDemandDown",
            f"vllm_fleet_on_demand_unit_up{{{servers}}} == 0",
            start_minutes,
            "critical",
            f"{SERVER} cannot be started by a request, since its unit is not running. See gpufleet.vllm.status.",
        ),
        _alert(
            "VllmStartFailed",
            f"vllm_fleet_on_demand_start_failed{{{servers}}} == 1",
            0,
            "critical",
            f"A request could not start {SERVER}. See gpufleet.vllm.status.",
        ),
        _alert(
            "VllmGatewayDown",
            f'up{{{servers}, role="gateway"}} == 0',
            3,
            "critical",
            "The gateway on {{ $labels.host }} does not answer. See gpufleet.vllm.status.",
        ),
        _alert(
            "VllmFrozen",
            frozen,
            5,
            "critical",
            f"{SERVER} has requests, and its engine does nothing. Restart it with -e vllm_restart=NAME.",
        ),
        _alert(
            "VllmPreempting",
            f"increase({ours('num_preemptions_total')}[5m]) > 0",
            10,
            "warning",
            f"{SERVER} keeps running out of KV cache. Lower max-num-seqs, or give it more memory.",
        ),
        _alert(
            "VllmHostMemoryLow",
            f"{available} < {LOW_MEMORY} and {available} < {total} / 10",
            1,
            "critical",
            "{{ $labels.host }} has {{ $value | humanize1024 }}B of memory left.",
        ),
        _alert(
            "VllmHostMemoryUnknown",
            f"up{{{hosts}}} unless {available}",
            10,
            "warning",
            "No node_exporter answers on {{ $labels.host }}, so its memory is not watched.",
        ),
    ]
    return {"groups": [{"name": "vllm-fleet", "rules": alerts}]}


def _alert(name: str, condition: str, minutes: int, severity: str, summary: str) -> Data:
    return {
        "alert": name,
        "expr": condition,
        "for": f"{minutes}m",
        "labels": {"severity": severity},
        "annotations": {"summary": summary},
    }


# What Prometheus scrapes, in the format of its file-based discovery. /metrics takes no key, so none is written.

SERVERS_JOB, HOSTS_JOB = "vllm-fleet", "vllm-fleet-hosts"
SERVERS_FILE, HOSTS_FILE, RULES_FILE = "servers.json", "hosts.json", "rules.yml"


def server_target(endpoint: Endpoint, seen_from: str) -> Data:
    role = "gateway" if endpoint.service.part is GATEWAY else "server"
    labels = {"host": endpoint.host, "service": endpoint.service.name, "role": role, "__scheme__": endpoint.scheme}
    if endpoint.service.is_on_demand:  # the front answers, also while it is idle
        labels["__param_service"] = endpoint.service.name
    return {"targets": [endpoint.authority(seen_from)], "labels": labels}


def host_target(host: str, address: str, port: int) -> Data:
    return {"targets": [authority(address, port)], "labels": {"host": host}}


def configuration(folder: Path) -> Data:
    """What goes into prometheus.yml, once."""

    def job(name: str, file: str) -> Data:
        return {"job_name": name, "scrape_interval": "15s", "file_sd_configs": [{"files": [str(folder / file)]}]}

    # A server's certificate is often its own, and no key is sent to it.
    servers = {**job(SERVERS_JOB, SERVERS_FILE), "tls_config": {"insecure_skip_verify": True}}
    return {"rule_files": [str(folder / RULES_FILE)], "scrape_configs": [servers, job(HOSTS_JOB, HOSTS_FILE)]}
