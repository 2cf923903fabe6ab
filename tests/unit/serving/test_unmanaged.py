import os

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.serving.control import unmanaged
from ansible_collections.gpufleet.vllm.plugins.module_utils.system import docker


@pytest.mark.parametrize(("policy", "changes"), [("always", 1), ("on-failure", 1), ("unless-stopped", 0), ("no", 0)])
def test_a_replaced_container_does_not_return_at_boot(monkeypatch, policy, changes):
    calls = []
    monkeypatch.setattr(docker, "call", lambda *words: calls.append(words))
    monkeypatch.setattr(docker, "inspect", lambda *_: None)
    unmanaged.Container({"Id": "c1", "Name": "/mine", "HostConfig": {"RestartPolicy": {"Name": policy}}}).retire()
    assert calls == [("POST", "/containers/c1/update", {"RestartPolicy": {"Name": "unless-stopped"}})] * changes


def test_nothing_is_promised_about_boot_for_a_unit_that_a_script_may_start():
    assert unmanaged.Unit("run-u7.service", transient=unmanaged.Command.of(os.getpid())).retire() is False
