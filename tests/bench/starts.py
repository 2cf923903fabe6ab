"""Whether real vLLM starts as fast under the collection as by hand, with warm caches and with cold ones."""

import contextlib
import json
import os
import shlex
import statistics
import time

from tests.bench import serving, setup
from tests.bench.serving import BY_HAND, OURS, PORTS, SHARED_CORE, UNIT
from tests.rig import real_vllm, views

COLD_PAIRS, WARM_ROUNDS = 3, 6
# Runs on the host: a command for each port, all at once, and then the wait for those ports.
STOPWATCH = """
import contextlib, json, subprocess, sys, time, urllib.request
quiet = dict(stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
began, seconds = time.monotonic(), {}
pids = {port: subprocess.Popen(words, cwd="/tmp", **quiet).pid for port, words in json.loads(sys.argv[1]).items()}
while time.monotonic() - began < 600:
    for port in pids.keys() - seconds.keys():
        with contextlib.suppress(OSError):
            urllib.request.urlopen(f"http://127.0.0.1:{port}/health")
            seconds[port] = time.monotonic() - began
    if seconds.keys() == pids.keys():
        sys.exit(print(json.dumps([[pids[port], seconds[port]] for port in pids])))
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
    serving.deploy(vllm, host, fleet, {})
    user, by_hand = serving.command_by_hand(host)
    uid, gid = user.split(":")
    commands = {
        OURS: ["systemctl", "start", UNIT],
        BY_HAND: ["setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups", *shlex.split(by_hand)],
    }
    host.run(f"systemctl stop {UNIT}")
    yield from _cold(host, commands)
    yield from _warm(host, commands)


def _cold(host, commands):
    times = {side: [] for side in commands}
    for turn in range(COLD_PAIRS):
        for side in _in_turn(commands, turn):
            host.run(f"find {views.HOME}/caches/real/*/home -mindepth 1 -delete")
            host.run(shlex.join(["python3", "-c", EVICT, real_vllm.PREFIX, real_vllm.MODEL]))
            with _started(host, {side: commands[side]}) as seconds:
                times[side].append(seconds[side])
    figures = " / ".join(", ".join(f"{seconds:.1f}" for seconds in own) + " s" for own in times.values())
    ratio = statistics.median(times[OURS]) / statistics.median(times[BY_HAND])
    yield f"a cold start, by the collection / by hand ({figures})", ratio, 1.1


def _warm(host, commands):
    with _started(host, {OURS: commands[OURS]}) as seconds:
        ticks = host.run(f"cut -d' ' -f14,15 /proc/{views.main_pid(host, 'real')}/stat").stdout.split()
    phases = json.loads(host.run(f"cat {views.HOME}/services/real/*/run/starts.json").stdout)[-1]["seconds"]
    own_cpu = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    yield f"seconds of CPU time that the launcher takes in a warm start ({seconds[OURS]:.1f} s; {phases})", own_cpu, 1

    # A core's speed drifts by far more than the limit, so both start at once on one core, which drifts for both.
    host.put(f"[Service]\nCPUAffinity={SHARED_CORE}\n", f"/run/systemd/system/{UNIT}.service.d/core.conf")
    host.run("systemctl daemon-reload")
    commands = commands | {BY_HAND: ["taskset", "-c", str(SHARED_CORE), *commands[BY_HAND]]}
    ratios = []
    for turn in range(WARM_ROUNDS):
        with _started(host, _in_turn(commands, turn)) as seconds:
            shared = min(seconds.values()) / 2  # each has half the core until one is ready, and the other then all
            ratios.append((seconds[OURS] - shared) / (seconds[BY_HAND] - shared))
    figures = ", ".join(f"{ratio:.3f}" for ratio in ratios)
    yield f"a warm start, by the collection / by hand ({figures})", statistics.mean(ratios), 1.02


def _in_turn(commands, turn):
    return dict(list(commands.items())[:: -1 if turn % 2 else 1])


@contextlib.contextmanager
def _started(host, commands):
    """Each side's seconds until it is ready."""
    by_port = json.dumps({PORTS[side]: words for side, words in commands.items()})
    measured = json.loads(host.run(shlex.join(["python3", "-c", STOPWATCH, by_port])).stdout)
    pids, seconds = (dict(zip(commands, column, strict=True)) for column in zip(*measured, strict=True))
    yield seconds
    time.sleep(1)  # ours records its start
    serving.stop(host, pids.get(BY_HAND))
