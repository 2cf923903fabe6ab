"""What a run costs over SSH beside a playbook of one ping, when the server starts in a second."""

import statistics
import tempfile
import time
from pathlib import Path

from tests.bench import node, setup
from tests.rig import hardware, standin, views
from tests.rig.fleet import Fleet
from tests.rig.scenario import Scenario

# The first is what sparkrun 0.4.2 takes for the same change on the second host.
CHANGED, UNCHANGED, STATUS = 7, 1.7, 1
CHANGES, ROUNDS = 9, 21  # medians of five differ by more than the distance to the limits
# A Spark comes with NVIDIA's container toolkit.
TOOLKIT = "ln -s /bin/true /usr/bin/nvidia-container-runtime-hook && systemctl restart docker"


def measure():
    scenario = Scenario("bench-runs")
    try:
        scenario.create()
        with tempfile.TemporaryDirectory() as scratch, setup.small_model_hub() as hub:
            yield from _measure(scenario, hub, Path(scratch))
    finally:
        scenario.destroy()


def _measure(scenario, hub, scratch):
    (ping := scratch / "ping.yml").write_text(node.PING)

    fleet = Fleet(scratch / "wheel inventory")
    host = scenario.add_host("wheel", has="tools", fleet=fleet, hub=hub)
    yield from _rows("a wheel", fleet, host, {"wheel": str(standin.wheel(scratch))}, ping)
    host.remove()

    fleet = Fleet(scratch / "image inventory")
    host = scenario.add_host("spark", has="docker", fleet=fleet, hub=hub)
    hardware.become(host, "spark")
    host.run(TOOLKIT)
    standin.push(scenario.registry, "standin:1", scratch)
    yield from _rows("an image on a Spark", fleet, host, {"image": f"{scenario.registry.address}/standin:1"}, ping)


def _rows(case, fleet, host, runtime, ping):
    def serve(length):
        args, env = {"max-model-len": length}, {"STANDIN_START_SECONDS": 1}
        fleet.set(host, vllm_services={"chat": {"runtime": runtime, "model": "acme/small", "args": args, "env": env}})
        seconds = node.seconds(fleet, "site")
        assert views.served(host, 8000)["max_model_len"] == length
        return seconds

    serve(2048)
    assert fleet.run("site").changed == 0
    rounds = [(serve(1024 + number), node.seconds(fleet, ping)) for number in range(CHANGES)]
    changed, pinged = (statistics.median(times) for times in zip(*rounds, strict=True))
    yield (
        f"a run that changes one flag / one ping ({case}; {changed:.1f} s / {pinged:.1f} s)",
        changed / pinged,
        CHANGED,
    )
    rounds = [(_status_seconds(fleet), node.seconds(fleet, "site"), node.seconds(fleet, ping)) for _ in range(ROUNDS)]
    asked, unchanged, pinged = (statistics.median(times) for times in zip(*rounds, strict=True))
    yield f"vllm-fleet status / one ping ({case}; {asked:.1f} s / {pinged:.1f} s)", asked / pinged, STATUS
    yield f"unchanged run / one ping ({case}; {unchanged:.1f} s / {pinged:.1f} s)", unchanged / pinged, UNCHANGED


def _status_seconds(fleet):
    began = time.monotonic()
    assert "ready" in fleet.cli("status")
    return time.monotonic() - began
