"""What an inventory may say about on-demand services, and what `check` makes of their memory."""

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.schema.spec import Address
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.sizing import reserve
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.facts import Observed
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.gpus import Gpu
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.checks.host import review
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.config.host import describe

from tests.unit.serving.world import MINIMAL, described, entry

DEMAND = {"state": "on_demand"}
SHARE = "gpu-memory-utilization"
RTX, GB10 = Gpu("0", "GPU-1", "NVIDIA GeForce RTX 3090", "8.6", 24 << 30), Gpu("0", "GPU-1", "NVIDIA GB10", "12.1", 0)


def said(**services):
    findings = describe("node", {"vllm_services": {name: MINIMAL | keys for name, keys in services.items()}}, ".")[1]
    return "\n".join(finding.text for finding in findings)


@pytest.mark.parametrize(
    ("written", "seconds"), [("30m", 1800), ("1h30m", 5400), ("90 S", 90), ("Never", 0), (None, 1800)]
)
def test_idle_is_a_time(written, seconds):
    assert described({"a": {"state": "on-demand", "idle": written}}).services["a"].idle == seconds


@pytest.mark.parametrize(
    ("services", "words"),
    [
        ({"a": DEMAND | {"idle": 30}}, "idle: should be a time with its unit"),
        ({"a": DEMAND | {"idle": "0m"}}, "or never"),
        ({"a": DEMAND | {"max_wait": "never"}}, "max_wait: should be a time"),
        ({"a": {"idle": "5m"}}, "Add state: on_demand"),
        ({"a": DEMAND, "b": {}}, "With state: on_demand on both, they share it"),
        ({"a": DEMAND, "b": DEMAND | {"args": {"host": "::1"}}}, "Give both the same host"),
        ({"a": DEMAND | {"private_port": 9000}, "b": {"args": {"port": 9000}}}, "private_port: is 9000, which b uses"),
        ({name: DEMAND | {"private_port": 9000} for name in "ab"}, "private_port: is 9000, which a uses"),
        ({"a": DEMAND | {"args": {"host": "0.0.0.0"}}}, "Add api_key: auto"),
        ({"a": DEMAND | {"sleep_level": 1}}, "so it needs a key"),
        ({"a": DEMAND | {"args": {"ssl-certfile": "/c.pem"}}}, "For TLS, put vllm_gateway"),
        ({"a": DEMAND | {"nodes": ["node", "b"], "args": {"tensor-parallel-size": 2}}}, "spans nodes"),
    ],
)
def test_mistakes_are_named(services, words):
    assert words in said(**services)


def test_the_server_listens_on_loopback_and_a_new_address_restarts_nothing():
    first, second = (
        entry("a", **DEMAND, api_key="some-key", args={"host": "0.0.0.0", "port": port}) for port in (8000, 8001)
    )
    launch = first.launch
    assert (launch.front, launch.url_at("spark01"), launch.url) == (
        Address("0.0.0.0", 8000),
        "http://spark01:8000",
        "http://127.0.0.1:27907",
    )
    assert (first.record.state, launch.revision) == ("on_demand", second.launch.revision)
    assert first.record != second.record


def reviewed(gpu, **services):
    found = review("node", described(services), {}, Observed(memory_gib=120, gpus=[gpu]), []).findings
    return {name: " ".join(item.message for item in own) for name, own in found.items() if own}


def test_each_must_fit_beside_the_started_ones_but_not_beside_the_others():
    large, fixed = DEMAND | {"args": {SHARE: 0.8}}, {"args": {SHARE: 0.3, "port": 8001}}
    assert reviewed(RTX, a=large, b=large) == {}
    found = reviewed(RTX, a=large, b=DEMAND | {"args": {SHARE: 0.5}}, fixed=fixed)
    assert {name for name, text in found.items() if "overbooks" in text} == {"a", "fixed"}


def test_on_a_spark_each_gets_what_the_started_ones_leave():
    spark = reserve.Spark(120, 16)
    services = described({"a": DEMAND, "b": DEMAND, "fixed": {"args": {SHARE: 0.2, "port": 8001}}}).services.values()
    assert reserve.default_shares(services, spark, {}) == {"a": 0.61, "b": 0.61}
    greedy = described({"a": DEMAND | {"args": {SHARE: 0.8}}, "b": DEMAND | {"args": {SHARE: 0.9}}}).services.values()
    assert [(level, "(b 0.9)" in text) for level, text in reserve.findings(greedy, spark)] == [("error", True)]


def test_sleep_is_refused_on_a_spark_and_without_a_gpu():
    sleeper = DEMAND | {"sleep_level": 1, "api_key": "some-key"}
    assert reviewed(RTX, a=sleeper) == {}
    assert "cannot be used on a Spark" in reviewed(GB10, a=sleeper)["a"]
    assert "needs a whole GPU" in reviewed(RTX, a=sleeper | {"gpus": "none"})["a"]
