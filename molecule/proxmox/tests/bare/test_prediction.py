from tests.rig import proxmox, views


def test_check_mode_predicts_up_to_the_vm_and_writes_nothing(scenario):
    run = scenario.fleet.run("site", "--check", "--diff", scenario.host("vm-serving"))
    assert ("intel_iommu=on" in run, "iommu=pt" in run) == (True, False)
    assert "+bind 0000:03:00.1" in run  # of the guest that is not in this run
    assert "due for a reboot" in run
    assert "+hostpci1: mapping=vllm-proxmox-pve-0000-02-00,pcie=1" in run
    assert "--check cannot predict the rest" in run
    hypervisor = scenario.host("pve")
    state = proxmox.state(hypervisor)
    assert (state["calls"], state["boots"], state["bound"], state["mappings"]) == ([], 0, [], [])
    hypervisor.run(f"test ! -e /etc/default/grub.d -a ! -e {views.HOME}")
