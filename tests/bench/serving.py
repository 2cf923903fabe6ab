"""Whether a server that the collection starts, with its key check and watchdog, is as fast as one started by hand."""

import shlex
import statistics

from tests.bench import setup
from tests.rig import hosts, machine, measuring, real_vllm, views

KEY = "sk-bench-41c7"
OURS, BY_HAND = "ours", "by hand"
PORTS = {OURS: 8000, BY_HAND: 8001}
LOAD = {"depths": [128], "rounds": 2, "output_tokens": 32}
STARTS, TURNS = 3, 6
AIM = 0.98


def measure():
    vllm = real_vllm.get()
    with setup.one_host("bench-serving") as (host, fleet, _):
        return list(_measure(vllm, host, fleet))


def _measure(vllm, host, fleet):
    service = {"runtime": {"wheel": str(vllm.wheel), **vllm.settings}, "model": vllm.model_name, "api_key": KEY}
    flags = {"port": PORTS[OURS], "max-model-len": 2048, "enforce-eager": True, "dtype": "float32"}
    service |= {"args": flags, "health": {"memory_guard": True}, "speed": {"baseline": False}}
    fleet.add(host, vllm_environment=hosts.node_environment(), vllm_services={"real": service})
    fleet.run("site")
    measuring.prepare(host)
    command = command_by_hand(host)
    pairs = [pair for _ in range(STARTS) for pair in _take_turns(host, *command)]
    for metric in ("decode", "prefill"):
        theirs, ours = ([statistics.median(pair[side][metric]) for pair in pairs] for side in (BY_HAND, OURS))
        ratios = [one / other for one, other in zip(theirs, ours, strict=True)]
        figures = (
            f"{_spread(theirs)} / {_spread(ours)} tokens/s; {len(pairs)} pairs, {min(ratios):.3f} to {max(ratios):.3f}"
        )
        yield f"{metric}, started by hand / by the collection ({figures})", statistics.median(ratios), 1 / AIM


def _take_turns(host, user, command):
    """A machine's speed drifts by more than the limit, so there are many short turns. The other side is stopped."""
    host.run("systemctl restart vllm-fleet-real")  # two starts of one command differ too
    started = host.run(f"cd /tmp; setsid {command} > by-hand.log 2>&1 < /dev/null & echo $!", user=user)
    senders = {OURS: "systemctl kill -s {} vllm-fleet-real", BY_HAND: f"kill -s {{}} -- -{int(started.stdout)}"}
    for side, port in PORTS.items():
        views.await_serving(host, port)
        assert views.request(host, port, "/v1/models")[0] == (401 if side == OURS else 200)
        host.run(senders[side].format("STOP"))

    def turn(side):
        host.run(senders[side].format("CONT"))
        point = measuring.measure(host, PORTS[side], KEY if side == OURS else "", **LOAD)[0]
        host.run(senders[side].format("STOP"))
        return point

    for index in range(TURNS):
        yield {side: turn(side) for side in ((BY_HAND, OURS) if index % 2 else (OURS, BY_HAND))}
    host.run(f"{senders[BY_HAND].format('KILL')}; {senders[OURS].format('CONT')}; systemctl stop vllm-fleet-real")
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
