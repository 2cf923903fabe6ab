"""Real vLLM twice: from an environment on Debian 12, reached with a sudo password, and from an image on Debian 13."""

from tests.rig import hosts, real_vllm


def set_stage(scenario):
    vllm, registry = real_vllm.get(), scenario.registry
    vllm.push(registry, "vllm:nightly")
    flags = {"max-model-len": "2K", "enforce-eager": True}
    scenario.fleet.set(
        scenario.add_host("environment", user=hosts.USER),
        vllm_runtimes={"cpu": {"wheel": str(vllm.wheel), **vllm.settings}},
        vllm_profiles={"tools": {"args": {"enable_auto_tool_choice": True, "--tool-call-parser": "hermes"}}},
        vllm_services={
            "coder": {
                "runtime": "cpu",
                "model": vllm.model_name,
                "profiles": ["tools"],
                "api_key": "sk-coder-7f3a",
                "args": flags,
            }
        },
    )
    scenario.fleet.set(
        scenario.add_host("container", "trixie"),
        vllm_services={
            "chat": {
                "runtime": vllm.image_runtime(f"{registry.address}/vllm:nightly"),
                "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
                "api_key": "sk-chat-91c2",
                "args": {**flags, "host": "0.0.0.0", "port": 18080, "served-model-name": "smol"},
                "container": {"network": "bridge", "shm_size": "512m", "memory": "8g", "pids_limit": 4096},
            }
        },
    )
