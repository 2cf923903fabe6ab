"""Both ends of a copy, over real TLS on loopback."""

import contextlib
import os
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.artifacts import kinds
from ansible_collections.gpufleet.vllm.plugins.module_utils.artifacts.models import model
from ansible_collections.gpufleet.vllm.plugins.module_utils.artifacts.models.pin import ModelPin, location
from ansible_collections.gpufleet.vllm.plugins.module_utils.common import files, serialize
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError, NodeWarning
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.humanize import GIB
from ansible_collections.gpufleet.vllm.plugins.module_utils.schema.spec import ModelSpec
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving import staging
from ansible_collections.gpufleet.vllm.plugins.module_utils.system import processes
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.links import NetworkLink
from ansible_collections.gpufleet.vllm.plugins.module_utils.transfer import (
    channel,
    copiers,
    export_server,
    exports,
    steps,
)
from ansible_collections.gpufleet.vllm.plugins.module_utils.transfer.channel import PeerError
from ansible_collections.gpufleet.vllm.plugins.module_utils.transfer.peer_client import PeerAddress, PeerClient
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.planning.peers import peer_settings

from tests.unit.models.world import MODEL, WEIGHTS, make_node, read, write

LOCAL = "~/models/mine"
pytestmark = pytest.mark.filterwarnings(f"ignore::{NodeWarning.__module__}.NodeWarning")


def ignore(text):
    pass


@pytest.fixture
def provider(tmp_path):
    return make_node(tmp_path / "provider", {})


@pytest.fixture
def receiver(tmp_path):
    node = make_node(tmp_path / "receiver", {})
    node.login_home.mkdir()
    return node


@pytest.fixture
def local(provider):
    write(provider.path(LOCAL), MODEL)
    return kinds.load(model.stage(provider, ModelPin(ModelSpec(LOCAL)), ignore).pin)


@pytest.fixture
def pin(provider, local):
    """Of a hub's model, which the provider has."""
    found = ModelPin(ModelSpec("acme/tiny"), "a" * 40, local.files)
    write(location(provider.model_dir, found), MODEL)
    model.stage(provider, found, ignore)
    return found


@pytest.fixture
def sent(monkeypatch):
    """The offset of each file that the provider reads. It stops after `sent.most` bytes, as if its machine had."""

    class Sent(list):
        most = None

    def counting(path, offset):
        offsets.append((path.name, offset))
        for chunk in reading(path, offset):
            yield chunk[: offsets.most]
            if offsets.most:
                raise ValueError

    offsets, reading = Sent(), exports.read
    monkeypatch.setattr(exports, "read", counting)
    return offsets


def take(node, pin, source):
    request = serialize.dump(staging.StagingRequest(serialize.dump(pin)))
    return copiers.run_copy_job(node, kinds.of(request["pin"]).name, request, serialize.dump(source), ignore)


def at_once(job, *inputs):
    with ThreadPoolExecutor(len(inputs)) as pool:
        return list(pool.map(job, inputs))


def test_a_model_is_copied_and_the_offer_ends(provider, receiver, pin, offering):
    staged = take(receiver, pin, offering(provider, pin))
    assert (read(location(receiver.model_dir, pin)), model.find(receiver, pin)) == (MODEL, staged)
    offering.threads[0].join(5)
    assert not offering.threads[0].is_alive()


def test_a_copy_from_a_vanished_peer_is_resumed(provider, receiver, pin, offering, sent):
    sent.most = 1000
    assert take(receiver, pin, offering(provider, pin)) == {"refused": "it closed the connection"}
    assert not location(receiver.model_dir, pin).exists()
    sent.most = None
    take(receiver, pin, offering(provider, pin))
    assert (sent[1], read(location(receiver.model_dir, pin))) == ((WEIGHTS, 1000), MODEL)


@pytest.mark.parametrize("damage", [lambda good: good[:-1] + b"?", lambda good: good + b"?", lambda good: good[:-1]])
def test_a_corrupt_peer_leaves_no_copy_and_spoils_no_later_one(provider, receiver, pin, offering, damage):
    source = offering(provider, pin)
    (weights := location(provider.model_dir, pin) / WEIGHTS).write_bytes(damage(MODEL[WEIGHTS]))
    assert "the pinned" in take(receiver, pin, source)["refused"]
    assert not location(receiver.model_dir, pin).exists()
    weights.write_bytes(MODEL[WEIGHTS])
    model.stage(provider, pin, ignore)
    assert take(receiver, pin, offering(provider, pin)) == model.find(receiver, pin)


def test_a_peer_does_not_offer_a_file_that_was_touched(provider, pin):
    (location(provider.model_dir, pin) / WEIGHTS).write_bytes(b"other")
    opened = export_server.begin(
        provider, export_server.ExportRequest(peer_settings.new_certificate(), {"it": serialize.dump(pin)}, [])
    )
    assert opened == export_server.ExportEndpoints(refused={"it": "it does not have it, or not as it was pinned"})


def test_a_local_folder_is_made_where_there_is_none(provider, receiver, local, offering):
    take(receiver, local, offering(provider, local))
    assert read(receiver.login_home) == {f"models/mine/{name}": content for name, content in MODEL.items()}
    assert model.find(receiver, local)


def test_a_single_file_arrives_beside_the_users_others(provider, receiver, offering):
    write(provider.login_home, {"m.gguf": b"GGUF1"})
    write(receiver.login_home, {"notes": b"mine"})
    pin = kinds.load(model.stage(provider, ModelPin(ModelSpec("~/m.gguf")), ignore).pin)
    take(receiver, pin, offering(provider, pin))
    assert read(receiver.login_home) == {"m.gguf": b"GGUF1", "notes": b"mine"}


def test_a_users_own_folder_is_never_written_to(provider, receiver, local, offering):
    write(receiver.path(LOCAL), own := {**MODEL, "config.json": b'{"mine": 1}'})
    with pytest.raises(FleetError, match="differs from its pin"):
        take(receiver, local, offering(provider, local))
    assert read(receiver.path(LOCAL)) == own


@pytest.mark.parametrize("has_certificate", [False, True])
def test_nothing_is_given_without_the_key(provider, pin, offering, has_certificate):
    source = offering(provider, pin)
    tls = (
        channel.context(peer_settings.new_certificate(), is_provider=False)
        if has_certificate
        else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    )
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    plain = socket.create_connection(("127.0.0.1", int(source.endpoints[0].partition(":")[2])))
    with pytest.raises((PeerError, OSError)), contextlib.closing(channel.Channel(plain, tls)) as other:
        other.say({"export": "it"})
        other.hear()
    with contextlib.closing(PeerClient(source, ignore)) as peer:  # and the offer is still there for its receiver
        assert peer.has(pin.files[WEIGHTS])


def test_a_provider_with_another_key_is_not_believed(provider, pin, offering):
    with pytest.raises(PeerError, match="CERTIFICATE_VERIFY_FAILED"):
        PeerClient(replace(offering(provider, pin), key=peer_settings.new_certificate()), ignore)


def test_only_what_was_named_is_given(provider, receiver, pin, offering):
    source = offering(provider, pin)
    with pytest.raises(PeerError, match="does not share"):
        PeerClient(replace(source, export="other"), ignore)
    path = str(provider.path(LOCAL) / WEIGHTS)
    with contextlib.closing(PeerClient(source, ignore)) as peer, pytest.raises(PeerError, match="does not share"):  # noqa: SIM117
        with peer.archive(receiver, path, 0):
            pass


@pytest.mark.parametrize(("second", "received"), [(b"a", [0, 1 << 18]), (b"b", [0, 1 << 18, 0])])
def test_an_archive_is_resumed_if_it_begins_alike(provider, receiver, pin, offering, monkeypatch, second, received):
    def broken():
        yield b"a" * (1 << 18)
        raise FleetError("Docker went away")

    def copy(archive):
        source = offering(provider, pin, lambda _: exports.Export(archives={"image": archive}))
        with contextlib.closing(PeerClient(source, ignore)) as peer, peer.archive(receiver, "image", 0) as path:
            return path.read_bytes()

    offsets, send = [], export_server._send
    monkeypatch.setattr(export_server, "_send", lambda *given: offsets.append(given[-1]) or send(*given))
    with pytest.raises(PeerError, match="Docker went away"):
        copy(broken)
    assert copy(lambda: iter([second * 300_000, b"end"])) == second * 300_000 + b"end"
    assert (offsets, os.listdir(receiver.home / "copies")) == (received, [])  # noqa: PTH208


def test_an_offer_that_nobody_takes_ends(provider, pin, offering, monkeypatch):
    monkeypatch.setattr(export_server, "FIRST_CONTACT_SECONDS", 0.05)
    source = offering(provider, pin)
    offering.threads[0].join(5)
    with pytest.raises(PeerError, match="refused"):
        PeerClient(source, ignore)


def test_an_offer_gives_way_when_memory_runs_out(provider, pin, offering, monkeypatch):
    with contextlib.closing(PeerClient(offering(provider, pin), ignore)):
        monkeypatch.setattr(processes, "available_memory", lambda: GIB)
        offering.threads[0].join(5)
        assert not offering.threads[0].is_alive()
    with pytest.raises(FleetError, match="of memory left"):
        export_server.begin(
            provider, export_server.ExportRequest(peer_settings.new_certificate(), {"it": serialize.dump(pin)}, [])
        )


def test_a_silent_address_gives_way_to_the_next_and_a_silent_peer_is_reported(
    provider, receiver, pin, offering, monkeypatch
):
    monkeypatch.setattr(channel, "CONNECT_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        silent = f"127.0.0.1:{mute.getsockname()[1]}"
        source = offering(provider, pin)
        with contextlib.closing(PeerClient(replace(source, endpoints=[silent, *source.endpoints]), ignore)) as peer:
            assert [peer.endpoint] == source.endpoints
        behind = PeerAddress("behind", [silent], peer_settings.new_certificate())
        launched = steps.launch(receiver, steps.CopyRequest({"it": steps.Work("model", {}, source=behind)}, [behind]))
    assert (launched.jobs, "timed out" in launched.unreached["behind"]) == ({}, True)


def test_a_provider_says_that_its_ports_are_in_use(provider, monkeypatch):
    monkeypatch.setattr(export_server, "addresses", lambda *_: ["127.0.0.1"])
    with socket.create_server(("127.0.0.1", 0)) as other:
        order = export_server.ExportRequest(peer_settings.new_certificate(), {}, [], ports=[other.getsockname()[1]])
        assert export_server.begin(provider, order) == export_server.ExportEndpoints(is_full=True)


def test_the_direct_link_comes_first_and_the_internet_is_no_way():
    def link(address, speed=1000):
        return NetworkLink("eth", address, 24, 1500, speed, "")

    ours = [link("192.168.1.1"), link("10.0.0.1", 200_000), link("172.16.0.1"), link("93.184.216.1")]
    theirs = [link("192.168.1.2"), link("10.0.0.2", 200_000)]
    assert export_server.addresses(ours, theirs, "172.16.0.1") == ["10.0.0.1", "192.168.1.1", "172.16.0.1"]
    assert export_server.addresses(ours, [], "93.184.216.1") == []


def test_a_full_disk_is_the_receivers_fault_and_not_the_peers(provider, receiver, pin, offering, monkeypatch):
    monkeypatch.setattr(files, "free_space", lambda path: 0)
    with pytest.raises(FleetError, match="Not enough disk space"):
        take(receiver, pin, offering(provider, pin))
