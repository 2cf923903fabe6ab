"""Whether real vLLM starts as fast under the collection as by hand, with warm caches and with cold ones."""

import json
import os
import shlex
import statistics

from tests.bench import serving, setup
from tests.rig import hosts, machine, real_vllm, views

WARM_PAIRS = 3
# Runs on the host: a command, and then the wait for its port.
STOPWATCH = """
import subprocess, sys, time, urllib.request
began = time.monotonic()
print(subprocess.Popen(sys.argv[2:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True).pid)
while time.monotonic() - began < 600:
    try:
        urllib.request.urlopen(f"http://127.0.0.1:{sys.argv[1]}/health")
        sys.exit(print(time.monotonic() - began))
    except OSError:
        time.sleep(0.05)
sys.exit("It never became ready.")
"""
# Takes these folders' files out of the page cache, as a boot does.
EVICT = """
import os, sys
for folder, _, names in (found for top in sys.argv[1:] for found in os.walk(top)):
    for path in filter(os.path.isfile, (f"{folder}/{name}" for name in names)):
        with open(path) as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
"""


def measure():
    vllm = real_vllm.get()
    with setup.one_host("bench-starts", mounts=vllm.mounts) as (host, fleet, _):
        return list(_measure(vllm, host, fleet))


def _measure(vllm, host, fleet):
    service = {"runtime": vllm.mounted_runtime(fleet.folder / ".files"), "model": real_vllm.MODEL}
    service |= {"args": {"max-model-len": 2048, "enforce-eager": True}, "speed": {"baseline": False}}
    service |= {"api_key": serving.KEY, "health": {"memory_guard": True}}
    fleet.add(host, vllm_environment=hosts.node_environment(), vllm_services={"real": service})
    fleet.run("site")
    user, by_hand = serving.command_by_hand(host)
    host.run("systemctl stop vllm-fleet-real")

    own_cpu = []

    def start(side, is_cold):
        if is_cold:
            host.run(f"find {views.HOME}/caches/real/*/home -mindepth 1 -delete")
            host.run(shlex.join(["python3", "-c", EVICT, real_vllm.PREFIX, real_vllm.MODEL]))
        watch = shlex.join(["python3", "-c", STOPWATCH, str(serving.PORTS[side])])
        if side == serving.OURS:
            seconds = host.run(f"{watch} systemctl start vllm-fleet-real").stdout.split()[1]
            ticks = host.run(f"cut -d' ' -f14,15 /proc/{views.main_pid(host, 'real')}/stat").stdout.split()
            own_cpu.append(sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"))
            host.run("sleep 1; systemctl stop vllm-fleet-real")  # after it has recorded the start
        else:
            pid, seconds = host.run(f"cd /tmp; {watch} {by_hand}", user=user).stdout.split()
            host.run(f"kill -s KILL -- -{pid}")
        machine.wait_until(lambda: host.run("pgrep -f '[V]LLM::'", check=False).rc, "The server does not stop.")
        return float(seconds)

    sides = (serving.OURS, serving.BY_HAND)
    for name, is_cold, count in (("cold", True, 1), ("warm", False, WARM_PAIRS)):
        pairs = [{side: start(side, is_cold) for side in sides[:: -1 if turn % 2 else 1]} for turn in range(count)]
        ours, theirs = ([pair[side] for pair in pairs] for side in sides)
        figures = " / ".join(", ".join(f"{seconds:.1f}" for seconds in own) + " s" for own in (ours, theirs))
        phases = json.loads(host.run(f"cat {views.HOME}/services/real/*/run/starts.json").stdout)[-1]["seconds"]
        ratio = statistics.median(ours) / statistics.median(theirs)
        # One cold pair shows only a large cost.
        yield f"a {name} start, by the collection / by hand ({figures}; {phases})", ratio, 1.1 if is_cold else 1.02
    yield "seconds of CPU time that the launcher takes in a start", statistics.median(own_cpu), 1
