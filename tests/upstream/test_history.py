"""The table of flags and variables is what its script makes of these releases, and lacks none."""

import runpy

import pytest
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.checks import history

from tests.rig import machine, releases

SCRIPT = runpy.run_path(str(machine.CHECKOUT / "scripts/release_history.py"))


@pytest.mark.parametrize("version", ["0.17.1", history.NEWEST])
def test_the_table_is_current(version):
    facts = SCRIPT["facts"](releases.archive(version))
    assert facts == {kind: history.names(kind, version) for kind in facts}
    assert all(facts.values()), "vLLM has moved what scripts/release_history.py reads."
    assert ("swap-space" in facts["flag"]) == (version == "0.17.1")


def test_the_table_has_every_release():
    published = SCRIPT["published"]()
    assert published, "The package index lists no vLLM."
    if missing := [version for version in published if version not in history.RELEASES]:
        pytest.fail(
            f"vLLM {', '.join(missing)} is out, and the table ends at {history.NEWEST}. Your change is not the cause.\n"
            "Run `.venv/bin/python scripts/release_history.py`, then `make unit upstream`.\n"
            'See "A new release of vLLM" in docs/contributing/tests.md.',
            pytrace=False,
        )
