"""A stand-in for vLLM plays the router here, and says which replicas are up."""

from dataclasses import replace

from ansible_collections.gpufleet.vllm.plugins.module_utils.client.health.expectation import (
    Expectation,
    ExpectedReplica,
)
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.health.verify import verify
from ansible_collections.gpufleet.vllm.plugins.module_utils.common import serialize
from ansible_collections.gpufleet.vllm.plugins.module_utils.schema.spec import Route

CHAT, OTHER = (
    ExpectedReplica("a/s", "http://a:8000", ["chat"], tools=True),
    ExpectedReplica("b/s", "http://b:8000", ["other"]),
)
TOOLS = ("--enable-auto-tool-choice", "--tool-call-parser", "hermes")


def report(server, troubles, *routes):
    server.api.routes["/fleet/replicas"] = lambda _: [
        {"route": serialize.dump(route), "trouble": troubles[route.label]} for route in routes
    ]
    return verify(server.url, Expectation(gateway=True))


def test_a_gateway_whose_models_are_all_stopped_passes(serve):
    assert not report(serve(), {"a/s": "is stopped"}, replace(CHAT, state="stopping")).failures


def test_a_gateway_that_an_earlier_release_started_is_checked_by_the_routes_of_its_command(serve):
    server = serve()
    server.api.routes["/fleet/replicas"] = lambda _: {"a/s": ""}
    assert verify(server.url, Expectation(routes=[Route("a/s", "http://a:8000", ["chat"])])).verified


def test_a_replica_that_is_down_is_named_and_the_rest_is_proved(serve):
    found = report(serve(*TOOLS), {"a/s": "", "b/s": "does not answer"}, CHAT, OTHER)
    assert found.verified
    assert {check.name: check.status for check in found.checks} == {
        "replicas": "skipped",
        **dict.fromkeys(("model", "completion", "streaming", "tools"), "passed"),
    }
    assert found.checks[0].detail == "b/s at http://b:8000 does not answer"


def test_a_gateway_that_reaches_nothing_fails(serve):
    (failure,) = report(serve(), {"a/s": "does not answer"}, CHAT).failures
    assert "it reaches no service: a/s at http://a:8000 does not answer" in failure.detail


def test_what_does_not_come_through_fails_with_the_models_name(serve):
    found = report(serve(*TOOLS, STANDIN_FAULT="broken-stream"), {"a/s": "", "b/s": ""}, CHAT, OTHER)
    failed = {(check.name, check.detail.partition(":")[0]) for check in found.failures}
    assert failed >= {("streaming", "chat"), ("model", "other")}


def test_another_program_on_its_port_fails(serve):
    assert "/fleet/replicas answered 404" in str(verify(serve().url, Expectation(gateway=True)).failures[0])


def test_a_list_of_replicas_in_another_shape_fails(serve):
    server = serve()
    server.api.routes["/fleet/replicas"] = lambda _: [{"name": "a/s"}]
    (failure,) = verify(server.url, Expectation(gateway=True)).failures
    assert "not in the format" in failure.detail
