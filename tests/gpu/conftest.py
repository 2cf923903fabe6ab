"""Tests of the first GPU of this machine. docs/explanation/tested.md says how to run them."""

import re

import pytest
from ansible_collections.gpufleet.vllm.plugins.module_utils.system.hardware import facts

from tests.gpu import real


@pytest.fixture(scope="session")
def hardware():
    return facts.read()


@pytest.fixture(scope="session", autouse=True)
def card(hardware):
    if not hardware.cards:
        pytest.skip(f"It takes an NVIDIA GPU, and the driver is {hardware.driver.state}.")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", hardware.cards[0].uuid)
        yield hardware.cards[0]


@pytest.fixture(scope="session")
def torch(card):
    """Its version."""
    if real.run(real.PYTHON, "-c", "import torch; assert torch.version.cuda").returncode:
        pytest.skip("It takes torch for CUDA. Set GPU_PYTHON to a Python that has it, such as that of a runtime.")
    return real.python("import torch; print(torch.__version__)")


@pytest.fixture(scope="session")
def cuda(card):
    """The toolkit's version."""
    if not (real.TOOLKIT / "bin/nvcc").exists():
        pytest.skip("It takes a CUDA toolkit. Set CUDA_HOME to one, such as the folder cuda of a runtime.")
    return re.search(r"release (\d+\.\d+)", real.output("nvcc", "--version"))[1]


@pytest.fixture(scope="session")
def free(hardware, card, torch):
    """In bytes, for tests that fill the GPU."""
    if not card.memory:
        pytest.skip("The GPU shares the host's memory, and filling that can freeze the host.")
    if card.memory_used > real.GIB:
        pytest.skip("It takes an idle GPU. Stop what runs on it.")
    return card.memory - card.memory_used


@pytest.fixture(scope="session")
def other_architecture(card):
    """One whose code cannot run here."""
    return "9.0" if card.compute_capability.startswith("8.") else "8.6"
