"""Three machines that a test host only seems to be: a Spark, a 2x3090 workstation without a driver, and a poor VM."""

from tests.rig import hardware, nvidia_repository, standin

PAIR = {"tensor-parallel-size": 2}
FLAGS = {
    "spark": {"gpu-memory-utilization": 0.8},
    "workstation": PAIR,
    "vm": {**PAIR, "host": "0.0.0.0", "enforce-eager": True},
}


def set_stage(scenario):
    repositories = nvidia_repository.serve(scenario)
    runtime = {"wheel": str(standin.wheel(scenario.fleet.folder / ".files"))}
    for kind, args in FLAGS.items():
        host = scenario.add_host(kind, has="" if kind == "workstation" else "tools", reboots=True)
        hardware.become(host, kind, **({"driver": None} if kind == "workstation" else {}))
        for name, content in standin.model().items():
            host.put(content, f"/srv/model/{name}")
        chat = {"runtime": runtime, "model": "/srv/model", "args": args, "allow_unauthenticated": kind == "vm"}
        scenario.fleet.set(host, vllm_services={"chat": chat})
        if kind != "vm":
            scenario.fleet.set(host, **repositories, nvidia_driver_version="595.58.03")
