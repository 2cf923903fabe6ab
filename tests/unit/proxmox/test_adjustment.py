import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError

from tests.standins.proxmox import schema
from tests.unit.proxmox.world import KEY, NIC, A, B, C

WINDOW = "-fw_cfg name=opt/ovmf/X-PciMmio64Mb,string="
OWN = "-smbios 'type=0,vendor=My  Lab'"
GOOD = {"cpu": "phys-bits=43,cputype=host", "balloon": "0", "args": f"{WINDOW}262144 {OWN}"}
GOOD |= {"hostpci0": "pcie=on,host=02:00", "hostpci3": f"{A}.0;{A}.1,pcie=1,rombar=0"}


def add_mapped(world, **config):
    world.add(**{**GOOD, **config})
    world.converge()
    world.reboot()


def test_another_spelling_is_no_difference(world):
    add_mapped(world, memory="current=8192", sockets="2", cores="2", affinity="0,1,2-3", net0="virtio,bridge=vmbr1")
    assert world.converge(restart=True, memory="8G", cores=4, pinning="0-3", bridge="vmbr1", disk=100) == ""
    assert world.verbs == []


def test_a_mapping_of_the_wanted_card_stays(world):
    world.state["mappings"] = [{"id": "mine", "map": [world.entry(B)]}]
    add_mapped(world, hostpci0="mapping=mine,pcie=1")
    world.converge(restart=True)
    assert (world.verbs, world.config["hostpci0"]) == ([], "mapping=mine,pcie=1")


def test_what_is_not_ours_stays(world):
    world.add(args=OWN, cpu="kvm64,flags=+aes", hostpci0=NIC, hostpci1=C, net0="virtio,bridge=vmbr0,firewall=1")
    before = dict(world.config)
    assert "vllm_allow_vm_restart" in world.converge(bridge="vmbr1")
    assert world.verbs == []
    world.converge(restart=True, bridge="vmbr1")
    assert world.verbs == ["set", "shutdown", "start"]
    assert world.config == {
        **before,
        **{"args": f"{OWN} {WINDOW}131072", "cpu": "host,flags=+aes,phys-bits=host", "balloon": "0"},
        **{"hostpci1": f"{world.mapping(A)},pcie=1", "hostpci2": f"{world.mapping(B)},pcie=1"},
        **{"net0": before["net0"].replace("vmbr0", "vmbr1")},
    }


def test_a_stopped_vm_needs_no_consent(world):
    world.add(runs=False)
    world.converge()
    assert world.verbs == ["set", "start"]


def test_a_pending_change_of_ours_still_needs_the_restart(world):
    add_mapped(world)
    world.api.qm("set", "120", "--memory", "16384", "--ostype", "l26")
    assert (world.converge(restart=True), world.verbs) == ("", [])
    assert "restart for changes to memory" in world.converge(memory="16G")
    assert "pending changes to ostype" in world.converge(memory="16G", restart=True)
    assert (world.verbs, world.config["memory"]) == (["shutdown", "start"], "16384")


def test_a_pending_change_against_the_inventory_is_undone_without_a_restart(world):
    add_mapped(world)
    world.api.qm("set", "120", "--memory", "4096")
    assert world.converge(memory="8G") == ""
    assert (world.verbs, world.state["vms"]["120"]["pending"]) == (["set"], {})


def test_firmware_and_machine_are_left_with_a_warning(world):
    world.add(bios="seabios", machine="pc")
    said = world.converge(restart=True, user="me")
    assert all(words in said for words in ("SeaBIOS", "not a q35", "no cloud-init drive"))
    found = [world.config.get(key) for key in ("bios", "machine", "hostpci0", "args")]
    assert found == ["seabios", "pc", world.mapping(A), None]


def test_a_disk_only_grows(world):
    world.add(**GOOD)
    assert "never shrunk" in world.converge(disk="50G")
    world.state["pool"]["total"] = 2 << 40
    world.converge(disk="1T")
    assert (world.verbs, world.config["scsi0"].endswith("size=1024G")) == (["disk"], True)


@pytest.mark.parametrize(
    ("config", "complaint"),
    [({"name": "mail"}, "named mail, not gpu"), ({"template": "1"}, "template"), ({"lock": "backup"}, "locked")],
)
def test_a_vm_that_is_not_to_be_touched(world, config, complaint):
    world.add(runs=False, **config)
    with pytest.raises(FleetError, match=complaint):
        world.converge(restart=True)
    assert world.verbs == []


def test_the_clique_comes_and_goes(world):
    world.add(**{**GOOD, "cpu": "host,hidden=1", "hostpci0": f"{B},x-vga=1"})
    world.converge(restart=True, clique=True)
    cliques = "".join(f" -set device.hostpci{number}.x-nv-gpudirect-clique=1" for number in (0, 3))
    assert world.config["args"] == GOOD["args"] + cliques
    assert (world.config["hostpci0"], world.config["cpu"]) == (
        f"{world.mapping(f'{B}.0')},pcie=1",
        "host,phys-bits=host",
    )
    world.converge(restart=True, gpus=[A])
    assert ("hostpci0" in world.config["args"], "hostpci3" in world.config["args"]) == (False, True)
    world.converge(restart=True, clique=False)
    assert world.config["args"] == GOOD["args"]


def test_pinning_follows_the_gpus(world):
    world.converge(gpus=[C], pinning="numa")
    assert (world.config["affinity"], world.config["numa"]) == ("16-31", "1")
    world.converge(gpus=[C], pinning="numa", memory="40G", restart=True)
    assert world.config["numa0"] == "cpus=0-7,hostnodes=1,memory=40960,policy=bind"
    world.converge(gpus=[C], pinning="none", restart=True)
    assert not {"affinity", "numa0"} & set(world.config)


@pytest.mark.parametrize("own", [None, "network=local:snippets/net.yaml"])
def test_a_cloud_init_change_keeps_the_host_keys(world, own):
    world.converge()
    world.config.update({"cicustom": own} if own else {})
    assert world.converge(ssh_keys=[KEY, f"{KEY} 2"], restart=True) == ""
    assert (world.config["sshkeys"].count("ssh-ed25519"), world.config.get("cicustom")) == (2, own)
    world.reboot()
    assert world.vm["host_keys"] == 1


@pytest.mark.parametrize(
    ("config", "given", "message"),
    [
        ({"cicustom": "vendor=local:snippets/mine.yaml"}, {"user": "other"}, "vendor data of its own"),
        ({}, {"address": "192.0.2.51/24"}, "Change ansible_host together with"),
    ],
)
def test_a_cloud_init_change_that_would_lock_the_run_out_is_refused(world, config, given, message):
    world.converge()
    world.config.update(config)
    with pytest.raises(FleetError, match=message):
        world.converge(restart=True, **given)
    assert world.verbs == []


def test_a_vm_that_does_not_start_gets_its_old_settings_back(world):
    world.add()
    before = dict(world.config)
    world.state["faults"]["^start"] = "QEMU exited with code 1"
    with pytest.raises(FleetError, match=r"(?s)runs with the old ones.*code 1"):
        world.converge(restart=True)
    assert (world.config, world.state["vms"]["120"]["status"]) == (before, "running")


def test_a_vm_that_does_not_shut_down_keeps_running(world):
    world.add()
    world.state["faults"]["^shutdown"] = "got timeout"
    with pytest.raises(FleetError, match="did not shut down"):
        world.converge(restart=True)
    assert world.verbs == ["set", "shutdown"]


@pytest.mark.parametrize(
    ("config", "given", "message"),
    [
        ({"numa": "1", "numa0": "cpus=0,memory=8192"}, {"memory": "16G"}, "other memory, because of its numaN"),
        ({"cores": "16", "vcpus": "12"}, {"cores": 8}, "other cores, because of its vcpus"),
        ({"hostpci0": f"{A}.0;{B}.0"}, {}, "hostpci0 holds several cards"),
    ],
)
def test_a_change_that_contradicts_the_owners_keys_is_refused(world, config, given, message):
    world.add(runs=False)
    world.config.update(config)
    with pytest.raises(FleetError, match=message):
        world.converge(**given)
    assert world.verbs == []


def test_the_owners_memory_binding_outlasts_pinning(world):
    world.add(runs=False, numa="1", numa0="cpus=0,hostnodes=0,memory=8192,policy=bind")
    world.converge(pinning="0-7")
    assert (world.config["affinity"], "policy=bind" in world.config["numa0"]) == ("0-7", True)


def test_a_vm_under_ha_is_not_restarted(world):
    world.add()
    world.state["elsewhere"].append({"vmid": 120, "hastate": "started"})
    with pytest.raises(FleetError, match="managed by HA"):
        world.converge(restart=True)
    assert world.verbs == []


@pytest.mark.parametrize("is_pending", [False, True])
def test_a_failed_start_restores_a_stopped_vm_and_one_with_pending_changes(world, monkeypatch, is_pending):
    world.add(**GOOD, runs=is_pending)
    if is_pending:
        world.api.qm("set", "120", "--memory", "16384")
    qm = world.api.qm

    def short_of_memory(verb, *words):
        if verb == "start" and {**world.config, **world.state["vms"]["120"]["pending"]}["memory"] == "16384":
            raise schema.Rejected("start failed: QEMU exited with code 1")
        return qm(verb, *words)

    monkeypatch.setattr(world.api, "qm", short_of_memory)
    with pytest.raises(FleetError, match="runs with the old ones"):
        world.converge(restart=True, memory="16G")
    assert world.config["memory"] == "8192"
