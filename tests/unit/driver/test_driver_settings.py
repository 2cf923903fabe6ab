import json
from dataclasses import replace

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.common.errors import FleetError
from ansible_collections.gpufleet.vllm.plugins.module_utils.provision.driver import boot, daemon, repository
from ansible_collections.gpufleet.vllm.plugins.module_utils.provision.driver.spec import ARMOUR
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.hardware.model import (
    Card,
    Driver,
    Hardware,
    PciDevice,
)
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.config.machine import driver

RANGE = {"power_limit": 350, "default_power_limit": 350, "min_power_limit": 100, "max_power_limit": 375}
CARDS = [Card("0", "GPU-aa11", **RANGE), Card("1", "GPU-ab22", **RANGE)]
BARE = Hardware(pci_gpus=[PciDevice("0000:01:00.0")])
WORKING = replace(BARE, cards=CARDS, driver=Driver("working"), container_toolkit=True)


def want(**variables):
    found, findings = driver.read("gpu01", {f"nvidia_driver_{key}": value for key, value in variables.items()})
    assert not findings
    return found


def test_values_are_read_as_people_write_them():
    found = want(version=595, persistence="No", power_limit={0: "280 W", "gpu-AB22": 300.0, "All": "250"})
    assert (found.driver.version, found.persistence) == ("595", False)
    assert found.power_limits == {"0": 280, "GPU-ab22": 300, "all": 250}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("version", value) for value in (550.120, "latest", "595\nPin: x")),
        *(("power_limit", value) for value in (0, True, [280], {"first": 280})),
        *(("repository", value) for value in ("mirror/secret", "https://me:a%20secret@mirror", "https://a/ secret")),
        ("repository_key", "secret"),
    ],
)
def test_a_mistake_names_its_variable_and_not_its_value(key, value):
    (finding,) = driver.read("gpu01", {f"nvidia_driver_{key}": value})[1]
    assert (finding.level, finding.key.partition(".")[0]) == ("error", f"nvidia_driver_{key}")
    assert "secret" not in finding.message


@pytest.mark.parametrize(
    ("key", "levels"),
    [(None, ["error"]), ("http://mirror/key", ["warning"]), ("https://mirror/key", [])],
)
def test_a_key_comes_over_plain_http_only_if_it_is_named(key, levels):
    variables = {"nvidia_driver_repository": "http://mirror/cuda", "nvidia_driver_repository_key": key}
    assert [finding.level for finding in driver.read("gpu01", variables)[1]] == levels


@pytest.mark.parametrize(
    ("variables", "hardware", "uses_gpus", "due"),
    [
        ({}, BARE, True, True),
        ({}, BARE, False, False),
        ({}, WORKING, True, False),
        ({"repository": "https://mirror/cuda"}, WORKING, False, True),
        ({"version": 595}, Hardware(), True, False),
        ({"version": 595}, replace(BARE, kind="spark"), True, False),
        ({"version": 595}, replace(BARE, kind="container"), True, False),
        ({"manage": False}, BARE, True, False),
        ({}, replace(WORKING, cards=[replace(CARDS[0], power_limit=280)]), False, True),
    ],
)
def test_when_the_driver_is_due(variables, hardware, uses_gpus, due):
    assert driver.is_due(want(**variables), hardware, uses_gpus) == due


def test_when_the_toolkit_is_due():
    cases = [(BARE, True), (BARE, False), (WORKING, True), (replace(BARE, kind="spark"), True)]
    assert [driver.toolkit_is_due(want(), *case) for case in cases] == [True, False, False, False]


def test_limits_are_checked_against_the_cards():
    assert boot.limits({"GPU-ab": 200, "all": 280}, CARDS) == {"GPU-aa11": 280, "GPU-ab22": 200}
    for limits, said in (({"1": 400}, "100 to 375 W"), ({"2": 200}, "should name one"), ({"GPU-a": 200}, "name one")):
        with pytest.raises(FleetError, match=said):
            boot.limits(limits, CARDS)


def test_only_a_limit_of_ours_is_lifted():
    limited = [replace(card, power_limit=200) for card in CARDS]
    unit = boot.settings(True, {"GPU-ab22": 200})
    assert boot.adjustments(unit, None, {}, limited) == [["-i", "GPU-ab22", "-pl", "350"]]


def test_dockers_configuration_keeps_all_else():
    old = {"data-root": "/größer", "default-runtime": "runc", "runtimes": {"mine": {"path": "x"}}}
    new = json.loads(daemon.merged(json.dumps(old).encode()))
    assert (new["runtimes"].pop("nvidia")["path"], new) == ("nvidia-container-runtime", old)
    assert daemon.merged(b'{"runtimes": {"nvidia": {"path": "/opt/mine"}}}') is None
    assert "nvidia" in daemon.merged(b"\r\n")


@pytest.mark.parametrize("text", [b"{,}", b"[]", b'{"runtimes": [1]}', b"\xff\xfe{\x00}\x00"])
def test_an_invalid_configuration_is_refused(text):
    with pytest.raises(FleetError, match="left as it is"):
        daemon.merged(text)


def test_a_login_is_decoded_and_kept_to_its_folder():
    assert repository.netrc("https://me:p%40ss@mirror:8443/cuda/x86_64") == (
        "machine https://mirror:8443/cuda/ login me password p@ss\n"
    )


def test_keys_lose_their_armour():
    text = f"{ARMOUR}\r\nVersion: GnuPG v2\r\n\r\nmQEC\r\nAw==\r\n=abcd\r\n-----END PGP PUBLIC KEY BLOCK-----"
    assert repository.dearmoured(text.encode()) == repository.dearmoured(b"\x99\x01\x02\x03") == b"\x99\x01\x02\x03"
    with pytest.raises(FleetError, match="not an OpenPGP"):
        repository.dearmoured(b"<html>Sign in</html>")
