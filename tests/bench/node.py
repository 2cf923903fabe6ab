"""What a run costs on a node with real vLLM, reached over SSH."""

import json
import shlex
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from tests.bench import setup
from tests.rig import hosts, real_vllm, standin, views

ROUNDS = 5
PING = "- {hosts: all, gather_facts: false, tasks: [{ansible.builtin.ping: }]}\n"
# Runs on the host, and prints when the old server exits, the new one is executed, and that one is ready.
STOPWATCH = """
import json, os, sys, time, urllib.request
def is_server(pid):
    try:
        return open(f"/proc/{pid}/cmdline").read().split("\\0")[1].endswith("/bin/vllm")
    except (OSError, IndexError):
        return False
def servers():
    return [pid for pid in os.listdir("/proc") if pid.isdigit() and is_server(pid)]
def is_ready():
    try:
        return urllib.request.urlopen("http://127.0.0.1:8000/health").status == 200
    except OSError:
        return False
def moment(condition, pause):
    deadline = time.monotonic() + 600
    while not condition() and time.monotonic() < deadline:
        time.sleep(pause)
    return time.monotonic()
print(json.dumps([moment(lambda: not servers(), 0.02), moment(servers, 0.02), moment(is_ready, 0.2)]))
"""


def measure():
    vllm = real_vllm.get()
    with setup.one_host("bench") as (host, fleet, scratch):
        return list(_measure(vllm, host, fleet, scratch))


def _measure(vllm, host, fleet, scratch):
    (ping := scratch / "ping.yml").write_text(PING)
    flags = {"max-model-len": 2048, "enforce-eager": True}
    real = {"runtime": {"wheel": str(vllm.wheel), **vllm.settings}, "model": vllm.model_name, "args": flags}
    real["speed"] = {"baseline": False}
    fleet.add(host, vllm_environment=hosts.node_environment(), vllm_services={"real": real})
    fleet.run("site")
    yield from unchanged(fleet, ping, "one service", 3)

    flags["max-model-len"] = 1024
    fleet.set(host, vllm_services={"real": real})
    with ThreadPoolExecutor() as pool:
        stopwatch = pool.submit(host.run, shlex.join(["python3", "-c", STOPWATCH]))
        fleet.run("site")
    exited, executed, ready = json.loads(stopwatch.result().stdout)
    gap, start = executed - exited, ready - executed
    yield f"our share of a change's downtime / the server's start ({gap:.1f} s / {start:.0f} s)", gap / start, 0.1

    fleet.set(host, vllm_services={"real": {**real, "health": {"freeze_timeout": 4, "memory_guard": True}}})
    fleet.run("site")
    time.sleep(20)  # several rounds of its looks and requests
    peak = host.run(f"awk '/VmHWM/ {{print $2}}' /proc/{views.main_pid(host, 'real')}/status").stdout
    yield "MB of memory for the launcher with its watchdog, at the peak", int(peak) * 1024 / 1e6, 30

    runtime = {"wheel": str(standin.wheel(scratch))}
    others = {
        f"s{port}": {"runtime": runtime, "model": vllm.model_name, "args": {"port": port}} for port in range(8001, 8010)
    }
    fleet.set(host, vllm_services={"real": real, **others})
    fleet.run("site")
    yield from unchanged(fleet, ping, "ten services, nine of them stand-ins", 3)


def unchanged(fleet, ping, case, limit, hosts=1):
    run = fleet.run("site", "-vvv")
    assert run.changed == 0, run
    yield f"remote module runs on an unchanged node ({case})", run.output.count("Using module file") / hosts, 8
    rounds = [(seconds(fleet, "site"), seconds(fleet, ping)) for _ in range(ROUNDS)]
    ours, theirs = (statistics.median(times) for times in zip(*rounds, strict=True))
    yield f"unchanged run / one ping ({case}; {ours:.1f} s / {theirs:.1f} s)", ours / theirs, limit


def seconds(fleet, playbook):
    began = time.monotonic()
    fleet.run(playbook)
    return time.monotonic() - began
