"""What a key declares about the lock and restarts is what happens, and what the manual says."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.health.checks import CHECK_NAMES
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving import staging
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.multinode.topology import Topology
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.rendering import launches
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.facts import Observed
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.config.service_keys import KEYS
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.lockfile.records import record_of
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.planning.pins import planning

from tests.unit.serving.world import IMAGE, SITE, described, resolved

DOCS = Path(__file__).parents[3] / "docs"
DECLARED = {
    **{name: key for name, key in KEYS.items() if not key.inner},
    **{f"{name}.{inner}": key for name, section in KEYS.items() for inner, key in section.inner.items()},
}
SPANNING = {"nodes": ["node", "other"], "args": {"tensor-parallel-size": 2}}
# Two values for each key, and the other keys that it needs.
EXAMPLES = {
    "runtime": ({"wheel": "vllm"}, IMAGE, {}),
    "model": ("org/model", "org/other", {}),
    "revision": ("main", "next", {}),
    "model_files": (None, "*.py", {}),
    "profiles": (None, ["empty"], {}),
    "args": ({"seed": 1}, {"seed": 2}, {}),
    "env": ({"A": "1"}, {"A": "2"}, {}),
    "secret_env": ({"A": "one"}, {"A": "two"}, {}),
    "api_key": ("first-key", "second-key", {}),
    "allow_unauthenticated": (False, True, {}),
    "gpus": (0, 1, {}),
    "user": ("ann", "bob", {}),
    "state": ("started", "stopped", {}),
    "idle": ("5m", "never", {"state": "on_demand"}),
    "max_wait": ("5m", "2h", {"state": "on_demand"}),
    "sleep_level": (1, 2, {"state": "on_demand", "api_key": "some-key"}),
    "private_port": (23000, 23001, {"state": "on_demand"}),
    "container": ({"memory": "8g"}, {"memory": "9g"}, {"runtime": IMAGE}),
    "health.skip": (None, ["tools"], {}),
    **{f"health.{name}_timeout": (10, 20, {}) for name in ("request", "stall", "phase", "drain", "freeze")},
    "health.memory_guard": (True, "1G", {}),
    "speed.baseline": (True, False, {}),
    "speed.floor": (10, 20, {}),
    "speed.prefill_floor": (10, 20, {}),
    "check": ("refuse", "warn", {}),
    "nodes": (["node", "other"], ["node", "third"], SPANNING),
    "network": ("10.0.1.0/24", "10.0.2.0/24", SPANNING),
    "engine_ports_open_to": ("10.0.0.1", "10.0.0.2", {}),
}


def deployed(name, value, others):
    """What names its revision's folder, and its part of the lock."""
    section, _, inner = name.partition(".")
    host_config = described(
        {"chat": {**others, section: {inner: value} if inner else value}}, vllm_profiles={"empty": {}}
    )
    service, secrets = host_config.services["chat"], host_config.secrets["chat"]
    # A hub answers another revision with another commit, and further patterns with further files.
    edition = 2 if service.models["model"].revision == "next" else 1
    pins = {
        slot: resolved(want, edition if slot == "model" else 1) for slot, want in planning.specs_of(service).items()
    }
    pins["model"]["files"].update(dict.fromkeys(service.models["model"].include, f"9/git:{'d' * 40}"))
    span = Topology.unknown(service) if service.nodes else None
    if service.network:
        span = replace(span, addresses=[service.network.replace("0/24", last) for last in "12"])
    staged = {slot: staging.predicted(pin, SITE) for slot, pin in pins.items()}
    launch = launches.build(service, secrets, staged, Observed(site=SITE), span)
    return (launch.revision, secrets), replace(record_of(service, launch, pins), state=service.state)


@pytest.mark.parametrize("name", DECLARED)
def test_a_key_restarts_and_is_locked_as_it_declares(name):
    *values, others = EXAMPLES[name]
    (old_revision, old), (new_revision, new) = (deployed(name, value, others) for value in values)
    key = DECLARED[name]
    assert (old_revision != new_revision) == key.restarts
    assert (old != new) == bool(key.locked)
    if key.locked:
        assert {"setting": old.settings != new.settings, "pin": old.pins != new.pins, "state": old.state != new.state}[
            key.locked
        ]


def test_the_manual_has_each_check():
    table = (DOCS / "reference/health.md").read_text().partition("## Results")[0]
    assert tuple(re.findall(r"(?m)^\| `(\w+)` \|", table)) == CHECK_NAMES


@pytest.mark.parametrize("section", ["health", "speed"])
def test_the_manual_has_each_key_of_a_section(section):
    row = re.search(rf"(?m)^\| `{section}` .*", (DOCS / "reference/keys.md").read_text())[0]
    assert set(KEYS[section].inner) <= set(re.findall(r"`(\w+)`", row))
