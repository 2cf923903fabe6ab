import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.facts import Observed
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.gpus import Gpu
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.checks.host import review
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.inventory.hosts import describe_host, serves
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.planning.pins import planning

from tests.unit.serving.world import MINIMAL, entry

BIG = {**MINIMAL, "nodes": ["a", "b"], "args": {"tensor-parallel-size": 2}, "api_key": "sk-secret"}


def lookup(**hosts):
    hosts = {"a": {}, "b": {}, "c": {}, **hosts}
    return lambda host: {"groups": {"all": list(hosts)}, **hosts[host]}


def errors(host, variables):
    return "\n".join(str(finding) for finding in describe_host(host, variables)[1] if finding.level == "error")


@pytest.mark.parametrize(
    "hosts",
    [
        {"a": {"vllm_services": {"big": BIG}}},
        {"b": {"vllm_services": {"big": {**BIG, "nodes": "a, b"}}}},
        {host: {"vllm_services": {"big": BIG}} for host in "abc"},
        {"a": {"vllm_services": {"big": BIG}}, "b": {"vllm_like": "a"}},
    ],
    ids=["on the head", "on the other", "in a group", "by vllm_like"],
)
def test_wherever_it_is_written_each_node_gets_its_rank(hosts):
    variables = lookup(**hosts)
    head, rank, third = (describe_host(host, variables)[0] for host in "abc")
    assert [errors(host, variables) for host in "abc"] == ["", "", ""]
    assert (head.services["big"].rank, rank.services["big"].rank, third.services) == (0, 1, {})
    assert (head.secrets["big"].api_keys, rank.secrets["big"].api_keys) == (["sk-secret"], [])
    assert serves("b", variables)
    assert planning.choose(rank, {}, planning.Original("a", head, None)).pins.keys() == {"big"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"nodes": ["a", "bb"]}, "bb is not a host of the inventory. Did you mean b?"),
        ({"nodes": ["aa", "b"]}, "aa is not a host of the inventory. Did you mean a?"),
        ({"nodes": ["b", "c"]}, "leaves out a, and none of them describes this service"),
        ({"args": {"tensor-parallel-size": 2, "master-port": "high"}}, "master-port: should be from 1 to"),
        ({"nodes": ["a", "a"]}, "names a host twice"),
        ({"nodes": ["a"]}, "from 2 to 16 hosts"),
        ({"args": {}}, "With one GPU in each node, set it to 2"),
        ({"args": {"tensor-parallel-size": 2, "headless": True}}, "headless: is set automatically from nodes"),
        ({"args": {"tensor-parallel-size": 2, "distributed-executor-backend": "ray"}}, "vLLM's own engine"),
        ({"args": {"tensor-parallel-size": 2, "port": 29502}}, "takes the ports 29501 to 29503"),
        ({"env": {"VLLM_HOST_IP": "10.0.0.1"}}, "differs from node to node"),
        ({"network": "eth0"}, "should be an IPv4 subnet"),
        ({"runtime": {"image": "x:1"}, "container": {"network": "bridge"}}, "must use the host's network"),
    ],
)
def test_a_mistake_is_named(keys, message):
    assert message in errors("a", lookup(a={"vllm_services": {"big": {**BIG, **keys}}}))


def test_two_descriptions_of_one_service_must_agree_but_for_the_machine():
    def second(**keys):
        return lookup(a={"vllm_services": {"big": BIG}}, b={"vllm_services": {"big": {**BIG, **keys}}})

    assert errors("b", second(gpus="1", env={"NCCL_DEBUG": "INFO"})) == ""
    assert "differs in args.seed from the big of a" in errors("b", second(args={**BIG["args"], "seed": 1}))
    assert "differs in api_key" in errors("b", second(api_key="sk-another"))
    assert "differs in port" in errors("b", second(args={**BIG["args"], "port": 9000}))
    assert "differs in nodes" in errors("b", second(nodes=None))


def test_a_further_rank_leaves_the_api_port_to_others():
    assert errors("b", lookup(a={"vllm_services": {"big": BIG}}, b={"vllm_services": {"small": MINIMAL}})) == ""


def test_a_new_rank_takes_the_pins_of_the_others():
    host_config = describe_host("a", lookup(a={"vllm_services": {"big": BIG}}))[0]
    theirs, another = entry("big", edition=2).record, entry("other", edition=1).record
    choice = planning.choose(host_config, {"other": another}, None, {"big": [{"other": another}, {"big": theirs}]})
    assert choice.pins["big"] == theirs.pins


def test_a_returning_node_does_not_take_the_others_back_to_its_old_pins():
    host_config = describe_host("a", lookup(a={"vllm_services": {"big": BIG}}))[0]
    kept, running = entry("big", edition=1).stopped().record, entry("big", edition=2).record
    choice = planning.choose(host_config, {"big": kept}, None, {"big": [{"big": kept}, {"big": running}]})
    assert choice.pins["big"] == running.pins != kept.pins


def test_the_review_counts_the_gpus_of_all_nodes():
    spark = Observed(gpus=[Gpu("0", "GPU-a", "NVIDIA GB10", "12.1", 0)], memory_gib=120)
    host_config = describe_host("a", lookup(a={"vllm_services": {"big": BIG}}))[0]
    pins = planning.choose(host_config, {}, None).pins
    assert review("a", host_config, pins, spark, ()).findings == {"big": []}
