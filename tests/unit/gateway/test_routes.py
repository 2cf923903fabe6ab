"""From an inventory to a gateway's routes, and how they follow a change."""

import socket
from collections import ChainMap
from dataclasses import replace
from types import SimpleNamespace

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.client.health.expectation import ExpectedReplica
from ansible_collections.gpufleet.vllm.plugins.module_utils.common import serialize
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError
from ansible_collections.gpufleet.vllm.plugins.module_utils.operations.inspection import Inspection
from ansible_collections.gpufleet.vllm.plugins.module_utils.schema.spec import Secrets
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.gateway import routes
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.gateway.routes import RouteTable, Update, updated
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.state.revisions import Revision
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.switch.plan import SwitchRequest
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.facts import Observed
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.inventory import keys
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.inventory.loader import Inventory
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.planning.routing import GatewayRoutes
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.workflows.deploy import gateways
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.workflows.deploy.state import Change
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.workflows.host import Host
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.workflows.remote import Unreachable

from tests.unit.controller.inventories import cli, inventory  # noqa: F401
from tests.unit.gateway.test_config import GATEWAY, fleet, service
from tests.unit.serving.world import by_name, entry, site_of, state_of

A, B = (
    ExpectedReplica("a/s", "http://a:8000", ["m"], has_key=True),
    ExpectedReplica("b/s", "http://b:8000", ["m"], has_key=True),
)
MOVED_A, MOVED_B = replace(A, url="http://a:9000"), replace(B, url="http://b:9000")
BEFORE = RouteTable([A, B], {"a/s": ["old-a"], "b/s": ["old-b"]})
AFTER = RouteTable([MOVED_A, MOVED_B], {"a/s": ["new-a"], "b/s": ["new-b"]})


@pytest.fixture
def wanted(inventory):  # noqa: F811
    return lambda hosts: GatewayRoutes("gw", Inventory([inventory(hosts)]).variables).of_inventory().given


def test_every_service_with_an_api_is_a_route(wanted):
    hosts = fleet(
        {**GATEWAY, "exclude": ["private", "d/s"]},
        a=service({"served-model-name": ["m", "alias"], "lora-modules": ["sql=org/sql"]}),
        b=service({"host": "::", "port": 9000, "ssl-certfile": "/c.pem"}),
        c=service(state="stopped"),
        d=service({"host": "127.0.0.1"}),
        e=service(state="absent"),
        head=service({"tensor-parallel-size": 2}, nodes=["head", "rank"]),
        private={"mistaken": True},
    )
    hosts |= {"rank": {}, "copy": {"vllm_like": "b", "ansible_host": "2001:db8::1"}, "hypervisor": {}}
    hosts["b"]["vllm_address"] = "b.example"
    hosts["gw"]["vllm_services"] = {"own": service(), "inner": service({"host": "127.0.0.1", "port": 8001})}
    hosts["gw"]["vllm_services"]["secure"] = service({"port": 8002, "ssl-certfile": "/c.pem"})
    table = wanted(hosts)
    assert sorted(map(str, table.replicas)) == [
        "a/s at http://a:8000: m, alias, sql (started)",
        "b/s at https://b.example:9000: org/m (started)",
        "c/s at http://c:8000: org/m (stopped)",
        "copy/s at https://[2001:db8::1]:9000: org/m (started)",
        "gw/inner at http://127.0.0.1:8001: org/m (started)",
        "gw/own at http://127.0.0.1:8000: org/m (started)",
        "gw/secure at https://gw:8002: org/m (started)",
        "head/s at http://head:8000: org/m (started)",
    ]
    assert table.keys == {item.label: ["sk-back"] for item in table.replicas}


def test_an_automatic_key_of_which_the_controller_has_no_copy_is_left_as_the_gateway_has_it(wanted, tmp_path):
    keys.write(tmp_path / ".locks/keys/a/s", made := keys.new())
    given = wanted(fleet(a=service(api_key="auto"), b=service(api_key="auto")))
    final = Update(given, finished=["a", "b"], hosts=["a", "b"])
    assert updated(BEFORE, final).keys == {"a/s": [made], "b/s": ["old-b"]}


def test_the_earlier_route_and_key_stay_until_their_host_has_finished():
    during = updated(BEFORE, Update(AFTER))
    assert during == RouteTable([A, MOVED_A, B, MOVED_B], {"a/s": ["old-a", "new-a"], "b/s": ["old-b", "new-b"]})
    assert updated(during, Update(AFTER)) == during
    half = updated(during, Update(AFTER, finished=["a"], hosts=["a", "b"]))
    assert half == RouteTable([MOVED_A, B, MOVED_B], {"a/s": ["new-a"], "b/s": ["old-b", "new-b"]})
    assert updated(half, Update(AFTER, finished=["a", "b"], hosts=["a", "b"])) == AFTER


def test_a_service_that_gets_its_earlier_name_back_is_tried_with_the_key_that_it_has_now():
    assert updated(BEFORE, Update(RouteTable([replace(A, label="a/earlier")]))).keys["a/earlier"] == ["old-a"]


def test_an_excluded_host_goes_at_once_and_one_that_left_the_inventory_at_the_end():
    only_a = RouteTable([A], {"a/s": ["old-a"]})
    assert updated(BEFORE, Update(only_a, removed=["b"])).replicas == [A]
    assert updated(BEFORE, Update(only_a)) == BEFORE
    assert updated(BEFORE, Update(only_a, hosts=["a"])) == only_a


def test_a_service_is_used_until_it_has_stopped_and_then_stays_known():
    stopped = RouteTable([replace(A, state="stopped")])
    during = updated(BEFORE, Update(stopped))
    assert [item.state for item in during.replicas] == ["stopping", "started"]
    assert updated(during, Update(BEFORE)) == BEFORE, "the change failed, and was taken out of the inventory"
    after = updated(during, Update(stopped, finished=["a"]))
    assert updated(after, Update(RouteTable([B]), finished=["a", "b"], hosts=["a", "b"])).replicas == [
        *stopped.replicas,
        B,
    ]


def test_each_revision_gets_a_copy_that_others_cannot_read(node):
    launch = entry("gateway", site_of(node)).launch
    first, second = (Revision.of(node, "gateway", name) for name in ("first", "second"))
    first.prepare(launch, Secrets())
    routes.write(node, BEFORE)
    second.prepare(launch, Secrets())
    routes.share(node)
    (first.folder / routes.FILE).unlink()
    assert (routes.read(node), (second.folder / routes.FILE).stat().st_mode & 0o777) == (BEFORE, 0o600)


@pytest.fixture
def add(inventory):  # noqa: F811
    """The step before a switch of the host a. It returns the warnings."""

    def step(old, new, send, **more):
        warnings, variables = [], Inventory([inventory(fleet(a=service()))]).variables
        task = SimpleNamespace(send=send, warn=warnings.append)
        host = Host("a", lambda name: ChainMap({"ansible_play_hosts_all": ["a"]}, variables(name)), task, delegate="gw")
        host.keep(Inspection(Observed(), state_of(*old)))
        host.keep(Change(Observed(), {}, request=SwitchRequest(by_name(*new), 1), **more))
        gateways.add_routes(host)
        return warnings

    return step


def server(port=8000, api_key="sk-back", **args):
    return entry(
        "s", args={"host": "0.0.0.0", "port": port, **args}, api_key=api_key, allow_unauthenticated=not api_key
    )


def unreachable(*_, **__):
    raise Unreachable("No route to host")


def answer(**routed):
    return {"result": routed, "warnings": []}


@pytest.mark.parametrize("call", [unreachable, lambda *_, **__: answer(needs_restart=True)])
def test_a_gateway_that_cannot_be_told_holds_up_only_a_change_by_which_it_would_lose_a_server(add, call):
    for new, more in ((server(9000), {}), (server(), {"rekeyed": ["s"]})):
        with pytest.raises(FleetError, match=r"(?s)The gateway on gw .*Nothing was changed.*with gw among the hosts"):
            add([server()], [new], call, **more)
    assert add([server()], [server(seed=1)], call) == []
    for old, new in (([], [server()]), ([server()], [server().stopped()])):
        assert "Run site.yml on gw" in add(old, new, call)[0]


def test_a_new_server_without_a_key_has_no_route_until_it_is_verified(add):
    sent = []
    add([], [server(api_key=None)], lambda call, is_secret: sent.append(call) or answer())
    update = serialize.load(Update, sent[0]["arguments"]["update"])
    assert [str(item) for item in update.given.replicas] == ["a/s at http://a:8000: org/model (started)"]
    assert updated(update.given, update).replicas == []


@pytest.mark.parametrize(
    ("address", "settings", "status"),
    [
        ("8.8.8.8", {}, 1),
        ("8.8.8.8", {"tls": {"certificate": "/c", "key": "/k"}}, 0),
        ("8.8.8.8", {"host": "0.0.0.0"}, 0),
        ("192.168.1.5", {}, 0),
        ("100.100.1.5", {}, 0),
        ("rented.example", {}, 1),
        ("rented.example", {"host": "0.0.0.0"}, 0),
        ("home.example", {}, 0),
        ("unknown.example", {}, 0),
        ("spark01.local", {}, 0),
    ],
)
def test_plain_http_at_a_public_address_has_to_be_asked_for(cli, inventory, monkeypatch, address, settings, status):  # noqa: F811
    def look_up(name):
        if name == "unknown.example":
            raise socket.gaierror
        return {"rented.example": "8.8.8.8", "home.example": "192.168.1.5"}[name]

    monkeypatch.setattr(socket, "gethostbyname", look_up)
    hosts = {"gw": {"vllm_address": address, "vllm_gateway": {**GATEWAY, **settings}}}
    found, out, err = cli("check", inventory(hosts), "--offline")
    assert (found, "over plain HTTP at" in out + err) == (status, bool(status))
