"""Ranks as threads, each with a loopback address of its own."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.multinode import barrier, protocol
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.multinode.heartbeat import Heartbeat
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.multinode.topology import Topology
from ansible_collections.gpufleet.vllm.plugins.module_utils.system import processes


@pytest.fixture
def spans(monkeypatch):
    monkeypatch.setattr(protocol, "RETRY_SECONDS", 0.02)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    addresses = [f"127.0.0.{number}" for number in (2, 3, 4)]
    return [Topology(["c", "a", "b"], addresses, rank, port - 1, "lo", agreement="same") for rank in range(3)]


def at_once(work, items):
    """What each returned or raised."""
    with ThreadPoolExecutor(len(items)) as pool:
        return [future.exception(20) or future.result() for future in [pool.submit(work, item) for item in items]]


def chain(spans):
    """The two ends know only the middle."""
    return [
        barrier.Barrier(
            barrier.BarrierSettings(
                "t", [item for item in span.partners(span.heartbeat_port) if "a" in (item.host, span.host)], 3
            ),
            str,
        )
        for span in spans
    ]


def test_no_node_passes_a_meeting_that_a_stranger_to_it_has_failed(spans):
    pacts = chain(spans)

    def switch(own):
        try:
            own.form()
            if own is pacts[2]:
                raise FleetError("no room")
            own.wait_for_all("verify")
        except FleetError as error:
            own.leave(str(error))
            return str(error)

    assert [text.endswith("no room") for text in at_once(switch, pacts)] == [True] * 3


def test_all_pass_when_all_come(spans):
    assert at_once(lambda own: (own.form(), own.wait_for_all("verify"), own.leave()), chain(spans)) == [(None,) * 3] * 3


def test_a_node_that_cannot_be_reached_is_named(spans, monkeypatch):
    monkeypatch.setattr(barrier, "GATHER_SECONDS", 0)
    with pytest.raises(FleetError, match=r"No connection with a at 127.0.0.3, port \d+: Connection refused"):
        chain(spans)[2].form()


def test_a_path_that_drops_large_packets_is_found(spans, monkeypatch):
    send = protocol.RankConnection.send

    def lossy(self, message):
        self.is_stuck = getattr(self, "is_stuck", False) or "probe" in message
        return None if self.is_stuck else send(self, message)

    monkeypatch.setattr(protocol.RankConnection, "send", lossy)
    monkeypatch.setattr(barrier, "PROBE_SECONDS", 0.01)
    pacts = chain(spans)
    assert all("large ones do not" in str(error) for error in at_once(barrier.Barrier.form, pacts))
    at_once(barrier.Barrier.leave, pacts)


def test_launchers_prepare_by_name_and_notice_a_loss(spans):
    heartbeats, prepared, waiting = [Heartbeat(span, threading.Event()) for span in spans], [], set()

    def launch(heartbeat):
        heartbeat.form(str)
        heartbeat.in_order(lambda: prepare(heartbeat.span.host), lambda _: waiting.add(heartbeat.span.host), 0.01)

    def prepare(host):
        assert host != "a" or processes.wait_until(lambda: waiting >= {"b", "c"}, 10, 0.01)
        prepared.append(host)

    assert at_once(launch, heartbeats) == [None] * 3
    assert prepared == ["a", "b", "c"]
    heartbeats[2].cut()
    with pytest.raises(protocol.RankLost, match="b has gone"):
        processes.wait_until(heartbeats[0].listen, 10, 0.01)
    at_once(Heartbeat.cut, heartbeats)


def test_ranks_of_different_settings_never_join(spans):
    def form(pair):
        span, token = pair
        partners = [item for item in span.partners(span.heartbeat_port) if item.host != "b"]

        def report(missing):
            if "it runs with different settings" in missing.values():
                raise FleetError("apart")

        protocol.gather(partners, token, report)

    assert [str(error) for error in at_once(form, [(spans[0], "old"), (spans[1], "new")])] == ["apart", "apart"]
