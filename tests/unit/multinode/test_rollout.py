import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.multinode.topology import Topology
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.links import NetworkLink
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.planning.rollout import (
    Rank,
    Rollout,
    SwitchIntent,
    in_order,
)

ADDRESSES = {host: f"10.0.0.{number}" for number, host in enumerate("abcd", 1)}
LINKS = {host: [NetworkLink("eth0", address, 24, 1500, 0, "")] for host, address in ADDRESSES.items()}


def span(hosts, host, agreement="same"):
    addresses = [ADDRESSES[name] for name in hosts]
    return (
        Topology(list(hosts), addresses, hosts.index(host), 29501, "eth0", agreement=agreement)
        if host in hosts
        else None
    )


def run(before, after, touched, hosts="abcd", links=LINKS):
    intents = {}
    for host in hosts:
        old, new = (span(next((item for item in side.split() if host in item), ""), host) for side in (before, after))
        names = ["model"] if host in touched else []
        intents[host] = SwitchIntent(names, names, {"big": Rank(old, new, host in touched)} if old or new else {})
    return Rollout(intents, links)


def test_one_rank_that_restarts_takes_the_others_along():
    found = run("abc", "abc", touched="b")
    assert found.restarts("a") == found.restarts("c") == {"big": "its rank on b restarts"}
    assert found.party("c") == ["a", "b", "c"]
    assert not found.replicas("a")


def test_ranks_that_stay_as_they_are_need_no_barrier():
    assert not run("ab", "ab", touched="").terms("a", "run").partners


def test_two_pairs_that_serve_one_name_take_turns():
    found = run("ab cd", "ab cd", touched="abcd")
    assert (found.party("a"), found.replicas("a"), found.replicas("d")) == (["a", "b"], ["c", "d"], ["a", "b"])


@pytest.mark.parametrize(
    ("before", "after"), [("ab", "ac"), ("ab", "cb"), ("ab", "ba"), ("ab", ""), ("ab cd", "ac bd")]
)
def test_both_ends_of_each_connection_fit_when_ranks_move(before, after):
    members = sorted(set(before + after) - {" "})
    found = run(before, after, touched=members)
    terms = {host: found.terms(host, "run") for host in members}
    assert {(item.token, item.nodes) for item in terms.values()} == {(terms["a"].token, len(members))}
    for host, own in terms.items():
        for partner in own.partners:
            [back] = [item for item in terms[partner.host].partners if item.host == host]
            assert (back.address, back.own_address, back.port) == (partner.own_address, partner.address, partner.port)
            assert back.calls != partner.calls


@pytest.mark.parametrize("keys", [{"hosts": "a"}, {"links": {}}], ids=["a dead node", "a dead link"])
def test_a_model_can_be_taken_down_without_its_other_rank(keys):
    found = run("ab", "", touched="ab", **keys)
    assert not found.terms("a", "run").partners
    assert list(found.lost("a")) == ["big changes without its rank on b, so a rollback may not be possible."]


def test_a_missing_node_stops_the_others():
    with pytest.raises(FleetError, match="big needs c, which failed or was unreachable"):
        run("", "abc", touched="ab", hosts="ab").require_agreement("b")


def test_a_replica_that_serves_nobody_changes_first_and_a_gateway_last():
    intents = {
        "a": SwitchIntent(starts_gateway=True),
        "b": SwitchIntent(),
        "c": SwitchIntent(),
        "d": SwitchIntent(is_unready=True),
    }
    assert in_order([["a"], ["b"], ["c", "d"], ["c", "d"]], intents) == [["c", "d"], ["b"], ["a"]]


def test_different_pins_are_shown():
    intents = {
        host: SwitchIntent(ranks={"big": Rank(None, span("ab", host, digest), True, {"runtime": {"digest": digest}})})
        for host, digest in (("a", "sha256:1"), ("b", "sha256:2"))
    }
    with pytest.raises(FleetError, match=r"runtime.digest: sha256:1 on a, sha256:2 on b"):
        Rollout(intents, LINKS).require_agreement("a")
