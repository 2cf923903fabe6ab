"""What the front adds to a request, a stream and a swap. Stand-ins serve, and the client runs on their host."""

import json
import shlex
import statistics

from tests.bench import setup
from tests.rig import hardware, hosts, on_demand, prepared, standin, views

PRIVATE = 9001
# Prints pairs of seconds: by hand, and through the front.
CLIENT = """
import glob, http.client, json, os, subprocess, sys, time
key, front, private = sys.argv[1], *map(int, sys.argv[2:])
def ask(connection, model="a", **more):
    body = json.dumps({"model": model, "prompt": "Hello", "max_tokens": 1} | more)
    began = time.perf_counter()
    connection.request("POST", "/v1/completions", body, {"Authorization": "Bearer " + key})
    reply = connection.getresponse()
    assert reply.read() and reply.status == 200
    return time.perf_counter() - began
def by_hand():
    launch = json.load(open(glob.glob("/var/lib/vllm-fleet/services/b/*/launch.json")[0]))
    env = launch["env"] | {"FLEET_API_KEYS": json.dumps([key]), "STANDIN_GPU_MIB": ""}
    began = time.perf_counter()
    server = subprocess.Popen([*launch["command"], "--port", "9100"], env=env, stdout=subprocess.DEVNULL)
    while True:
        try:
            ask(http.client.HTTPConnection("127.0.0.1", 9100), "b")
            break
        except ConnectionError:
            time.sleep(0.01)
    server.terminate()
    server.wait()
    return time.perf_counter() - began
def swap(model):
    time.sleep(3)  # the other one's least stay
    return ask(sides[1], model)
sides = [http.client.HTTPConnection("127.0.0.1", port) for port in (private, front)]
ask(sides[1])
stream = {"prompt": "word " * 50, "max_tokens": 200, "stream": True}
print(json.dumps({
    "request": [[ask(side) for side in sides] for _ in range(300)],
    "stream": [[ask(side, **stream) for side in sides] for _ in range(9)],
    "swap": [[by_hand(), swap(model)] for model in "bababab"],
}))
"""


def measure():
    image = prepared.having("compiler")
    with setup.one_host("bench-on-demand", image=image) as (host, fleet, scratch), setup.small_model_hub() as hub:
        return list(_measure(host, hub, fleet, scratch))


def _measure(host, hub, fleet, scratch):
    hardware.become(host, "workstation")
    runtime, env = {"wheel": str(standin.wheel(scratch))}, {"STANDIN_TOKENS_PER_SECOND": 200}
    services = {name: on_demand.service(runtime, name, 16, env=env) for name in "ab"}
    services["a"]["private_port"] = PRIVATE
    fleet.add(host, vllm_environment={**hosts.node_environment(), "HF_ENDPOINT": hub.url}, vllm_services=services)
    fleet.run("site")
    words = ["python3", "-c", CLIENT, on_demand.KEY, str(on_demand.PORT), str(PRIVATE)]
    found = json.loads(host.run(shlex.join(words)).stdout)
    times = {kind: [statistics.median(side) for side in zip(*pairs, strict=True)] for kind, pairs in found.items()}

    direct, ours = (seconds * 1000 for seconds in times["request"])
    yield f"ms that the front adds to a request ({ours:.1f} - {direct:.1f})", ours - direct, 2
    direct, ours = times["stream"]
    yield f"a stream of 200 tokens, through the front / direct ({ours:.3f} / {direct:.3f} s)", ours / direct, 1.02
    direct, ours = times["swap"]
    yield f"seconds that a swap takes beyond a stop and a start by hand ({ours:.2f} - {direct:.2f})", ours - direct, 1
    for label, name, limit in (("the front", on_demand.FRONT, 80), ("an idle service's launcher", "a", 30)):
        peak = host.run(f"awk '/VmHWM/ {{print $2}}' /proc/{views.main_pid(host, name)}/status").stdout
        yield f"MB of memory for {label}, at the peak", int(peak) * 1024 / 1e6, limit
