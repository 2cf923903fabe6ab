import socket
from pathlib import Path
from types import SimpleNamespace

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError
from ansible_collections.gpufleet.vllm.plugins.module_utils.schema.spec import Secrets
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.checks import preflight
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.control.changes import Changes
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.state import journal
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.state.revisions import Revision
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.supervisors.base import Status
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.gpus import Gpu

from tests.unit.serving.world import IMAGE, by_name, entry, site_of
from tests.unit.system.machine import LISTEN, RTX_3090

GIB = 1 << 30
VLLM = ("print()", "vllm", "serve")


@pytest.mark.parametrize(
    ("memory", "share", "taken", "overbooked"),
    [
        (24, 0.9, 22, True),
        (24, 0.9, 3, True),
        (24, 0.9, 2, False),
        (24, 0.45, 12, False),
        (24, 0.45, 14, True),
        (16, 0.98, 0.6, False),  # a desktop
        (0, 0.8, 20, False),  # unified memory, of which the host has 120
        (0, 0.8, 30, True),
    ],
)
def test_a_gpu_may_be_shared_while_vllms_part_is_free(memory, share, taken, overbooked):
    gpu = Gpu("0", "GPU-0", "any", "8.6", memory * GIB)
    assert preflight.overbooked(gpu, share, int(taken * GIB), 120 * GIB) == overbooked


@pytest.fixture
def check(node):
    """Checks the start of a staged service, beside a server of ours that has the pid `ours`."""

    def run(
        ours=0,
        may_replace=False,
        named=(),
        port=None,
        staged=True,
        overrides=(),
        kept=(),
        share=None,
        stop=(),
        no_way_back=False,
        vllm="0.33.0",
        **keys,
    ):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = port or free.getsockname()[1]
        made = entry(
            site=site_of(node), args={"port": int(port), **({"gpu-memory-utilization": share} if share else {})}, **keys
        )
        Revision.of(node, "chat", made.revision).prepare(made.launch, Secrets())
        for path in (made.launch.runtime, *(made.launch.reads if staged else [])):
            Path(path).mkdir(parents=True, exist_ok=True)
        Path(made.launch.runtime, f"lib/python3.12/site-packages/vllm-{vllm}.dist-info").mkdir(
            parents=True, exist_ok=True
        )
        supervisor = SimpleNamespace(
            statuses=lambda: {"old": Status(ours)},
            overrides=lambda name: overrides,
            unkept=lambda _: kept,
            rival=lambda _: "",
            check=lambda will_start: None,
        )
        consent = preflight.Consent(may_replace, [*map(str, named)], no_way_back)
        found = preflight.check(node, supervisor, {"chat": made}, Changes([*stop], {"chat": "it is new"}), consent)
        return [other.pid for other in found]

    return run


def test_someone_elses_server_on_the_gpu_is_named_without_its_key_and_needs_consent(check, nvidia_smi, bystander):
    pid, _ = bystander(*VLLM, "--api-key", "hush")
    nvidia_smi(RTX_3090, RTX_3090, tenants=[(pid, 1, 22246)])
    with pytest.raises(FleetError, match=rf"chat: the process {pid} .* holds 23.3 GB of GPU 1.*vllm_replace") as caught:
        check()
    assert "hush" not in str(caught.value)
    assert check(may_replace=True) == [pid]


def test_a_server_on_another_gpu_or_one_of_ours_is_not_in_the_way(check, nvidia_smi, bystander):
    pid, _ = bystander()
    nvidia_smi(RTX_3090, RTX_3090, tenants=[(pid, 1, 22246)])
    assert check(gpus=0) == check(ours=pid) == []


def test_the_desktop_is_not_stopped_along_with_the_server(check, nvidia_smi, bystander):
    (server, _), (desktop, _) = bystander(*VLLM), bystander()
    nvidia_smi(RTX_3090, tenants=[(desktop, 0, 400), (server, 0, 20000)])
    assert check(may_replace=True) == [server]


def test_a_gpu_that_is_not_there(check, nvidia_smi):
    with pytest.raises(FleetError, match="chat: nvidia-smi finds no GPU"):
        check()
    nvidia_smi(RTX_3090, RTX_3090)
    with pytest.raises(FleetError, match="chat: this node has no GPU 2, only 0, 1"):
        check(gpus=2)


def test_a_busy_port_is_refused_unless_our_own_server_has_it(check, bystander):
    pid, port = bystander(LISTEN)
    with pytest.raises(FleetError, match=rf"chat: the process {pid} .* holds port {port}\. Nothing was changed"):
        check(port=port, gpus="none")
    assert check(port=port, gpus="none", ours=pid) == []


def test_someone_elses_container_with_the_services_name_is_refused(check, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # the fixture makes a folder with the image's name
    monkeypatch.setattr(preflight.docker, "inspect", lambda *_: {"Config": {"Labels": None}, "State": {"Pid": 0}})
    with pytest.raises(FleetError, match="chat: the container vllm-fleet-chat was not made by vllm-fleet"):
        check(gpus="none", runtime=IMAGE, may_replace=True)


def test_weights_that_are_gone(check):
    with pytest.raises(FleetError, match=r"chat: .*/models/org/model/\w+ is no longer on this node"):
        check(gpus="none", staged=False)


def test_a_drop_in_is_refused_only_if_it_would_change_what_runs(check, tmp_path):
    path = tmp_path / "override.conf"
    path.write_text("[Service]\nNice=5\n# Environment=A=b\n")
    assert check(gpus="none", overrides=[str(path)]) == []
    path.write_text("[Service]\nExecStart=\n")
    with pytest.raises(FleetError, match=r"override\.conf overrides its command"):
        check(gpus="none", overrides=[str(path)])


def test_units_that_no_journal_knows_need_consent(check):
    with pytest.raises(FleetError, match=r"The units of old are not in the journal.*vllm_replace"):
        check(gpus="none", kept=["old"])
    assert check(gpus="none", kept=["old"], may_replace=True) == []


def test_a_share_that_does_not_fit_beside_our_own_server(check, nvidia_smi, bystander):
    pid, _ = bystander("print()")
    nvidia_smi(RTX_3090, tenants=[(pid, 0, 12000)])
    assert check(ours=pid, share=0.45) == []
    with pytest.raises(FleetError, match=r"chat asks for 0.8 of GPU 0, of which old holds 12.6 GB"):
        check(ours=pid, share=0.8)


def test_a_training_job_is_stopped_only_if_it_is_named(check, nvidia_smi, bystander):
    pid, _ = bystander("print()", "train.py", "--engine", "vllm")
    nvidia_smi(RTX_3090, tenants=[(pid, 0, 22246)])
    with pytest.raises(FleetError, match=rf"-e vllm_replace={pid}, .* Only vLLM servers"):
        check(may_replace=True)
    assert check(may_replace=True, named=[pid]) == [pid]


def test_a_vllm_that_takes_what_is_free_needs_only_room_to_start(check, nvidia_smi, bystander):
    pid, _ = bystander()
    nvidia_smi(RTX_3090, tenants=[(pid, 0, 6000)])
    assert check(vllm="0.36.0") == check(vllm="0.36.0", ours=pid, share=0.9) == []
    assert check(vllm="0.36.0", named=[pid]) == [pid]
    nvidia_smi(RTX_3090, tenants=[(pid, 0, 23000)])
    with pytest.raises(FleetError, match=rf"-e vllm_replace={pid},"):
        check(vllm="0.36.0")


def test_a_program_that_fits_beside_the_new_server_stays(check, nvidia_smi, bystander):
    (server, _), (painter, _) = bystander(*VLLM), bystander()
    nvidia_smi(RTX_3090, tenants=[(painter, 0, 4000), (server, 0, 18000)])
    assert check(may_replace=True, share=0.8) == [server]
    with pytest.raises(FleetError, match=rf"-e vllm_replace={painter},"):
        check(may_replace=True, share=0.9)


@pytest.mark.parametrize(("model", "why"), [("/tmp", "/tmp was changed in place"), ("org/old", "org/old/.* is gone")])
def test_a_server_that_could_not_come_back_is_replaced_only_with_consent(
    check, node, bystander, monkeypatch, model, why
):
    old = entry("old", site_of(node), model=model, model_edition=2)
    Revision.of(node, "old", old.revision).prepare(old.launch, Secrets())
    journal.commit(node, by_name(old), "")
    change = {"ours": bystander()[0], "stop": ["old"], "gpus": "none", "model": "/tmp"}
    monkeypatch.setattr(preflight.front, "is_ready", lambda _: True)
    with pytest.raises(FleetError, match=rf"old: .*{why}.*vllm_allow_no_way_back=true"):
        check(**change)
    assert check(**change, no_way_back=True) == []
    monkeypatch.setattr(preflight.front, "is_ready", lambda _: False)
    assert check(**change) == []
