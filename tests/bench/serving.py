"""Whether a server that the collection starts, with its key check and watchdog, is as fast as one started by hand."""

import json
import os
import shlex
import statistics

from tests.bench import setup
from tests.rig import hosts, machine, measuring, real_vllm, views

KEY = "sk-bench-41c7"
UNIT = "vllm-fleet-real"
SHARED_CORE = max(os.sched_getaffinity(0))
OURS, BY_HAND = "ours", "by hand"
PORTS = {OURS: 8000, BY_HAND: 8001}
LOAD = {"depths": [128], "rounds": 4, "output_tokens": 32}
STARTS = 3
AIM = 0.98
# Runs on the host: the load generator against all servers, which begin each round together.
TOGETHER = """
import dataclasses, json, sys, threading
from concurrent.futures import ThreadPoolExecutor
from module_utils.client.health.client import Client
from module_utils.client.bench.bench import measure
from module_utils.client.bench.results import Load
servers, load = json.loads(sys.argv[1])
barrier = threading.Barrier(len(servers), timeout=300)
def point(server):
    client = Client(f"http://127.0.0.1:{server[0]}", 300, server[1])
    return dataclasses.asdict(measure(client, Load(**load), progress=lambda _: barrier.wait()).points[0])
print(json.dumps(list(ThreadPoolExecutor().map(point, servers))))
"""


def measure():
    vllm = real_vllm.get()
    with setup.one_host("bench-serving", mounts=vllm.mounts) as (host, fleet, _):
        return list(_measure(vllm, host, fleet))


def deploy(vllm, host, fleet, flags):
    """The service `real`, with its key check and its memory guard."""
    service = {"runtime": vllm.mounted_runtime(fleet.folder / ".files"), "model": real_vllm.MODEL, "api_key": KEY}
    service |= {"args": {"max-model-len": 2048, "enforce-eager": True, **flags}}
    service |= {"health": {"memory_guard": True}, "speed": {"baseline": False}}
    fleet.add(host, vllm_environment=hosts.node_environment(), vllm_services={"real": service})
    fleet.run("site")


def _measure(vllm, host, fleet):
    deploy(vllm, host, fleet, {"dtype": "float32"})
    measuring.prepare(host)
    command = command_by_hand(host)
    starts = [_on_one_core(host, *command) for _ in range(STARTS)]  # two starts of one command differ too
    for metric in ("decode", "prefill"):
        theirs, ours = ([rate for points in starts for rate in points[side][metric]] for side in (BY_HAND, OURS))
        ratios = [one / other for one, other in zip(theirs, ours, strict=True)]
        figures = (
            f"{_spread(theirs)} / {_spread(ours)} tokens/s; {len(ratios)} pairs, {min(ratios):.3f} to {max(ratios):.3f}"
        )
        yield f"{metric}, started by hand / by the collection ({figures})", statistics.median(ratios), 1 / AIM


def _on_one_core(host, user, command):
    """A core's speed drifts by far more than the limit, so both engines share one, which drifts for both."""
    host.run(f"systemctl restart {UNIT}")
    started = host.run(f"cd /tmp; setsid {command} > by-hand.log 2>&1 < /dev/null & echo $!", user=user)
    for side, port in PORTS.items():
        views.await_serving(host, port)
        assert views.request(host, port, "/v1/models")[0] == (401 if side == OURS else 200)
    engines = host.run("pgrep -f '[V]LLM::'").stdout.split()
    assert len(engines) == len(PORTS)
    for pid in engines:
        host.run(f"taskset -a -c -p {SHARED_CORE} {pid}", user=user)
    terms = [[(port, KEY if side == OURS else "") for side, port in PORTS.items()], LOAD]
    points = host.run(shlex.join(["python3", "-c", TOGETHER, json.dumps(terms)]), env={"PYTHONPATH": measuring.FOLDER})
    stop(host, int(started.stdout))
    return dict(zip(PORTS, json.loads(points.stdout), strict=True))


def stop(host, pid_by_hand):
    """Ours, and the one that was started by hand, if any."""
    if pid_by_hand:
        host.run(f"kill -s KILL -- -{pid_by_hand}")
    host.run(f"systemctl stop {UNIT}")
    machine.wait_until(lambda: host.run("pgrep -f '[V]LLM::'", check=False).rc, "The servers do not stop.")


def command_by_hand(host):
    """Our server's own user, and its command with its variables, without keys and on another port."""
    pid = host.run(f"pgrep -o -P {views.main_pid(host, 'real')}").stdout.strip()
    user = host.run(f"stat -c %u:%g /proc/{pid}").stdout.strip()
    argv, variables = (
        host.run(f"cat /proc/{pid}/{name}", user=user).stdout.split("\0")[:-1] for name in ("cmdline", "environ")
    )
    del argv[argv.index("--middleware") : argv.index("--middleware") + 2]
    argv += ["--port", str(PORTS[BY_HAND])]
    return user, shlex.join(["env", "-i", *(item for item in variables if KEY not in item), *argv])


def _spread(rates):
    return f"{statistics.median(rates):.1f} ± {statistics.stdev(rates):.1f}"
