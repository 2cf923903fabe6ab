import pytest
from ansible_collections.gpufleet.vllm.plugins.plugin_utils.checks import hardware


def read(name):
    seen, findings = hardware.read("node", {"vllm_hardware": name})
    return seen or findings[0].message


@pytest.mark.parametrize(
    ("name", "capability", "gib"),
    [
        ("NVIDIA GeForce RTX 5070", "12.0", 12),
        ("NVIDIA GeForce RTX 5090 Laptop GPU", "12.0", 24),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", "8.9", 16),
        ("NVIDIA GeForce RTX 4090 D", "8.9", 24),
        ("RTX 3080", "8.6", 10),
        ("RTX 3080 12GB", "8.6", 12),
        ("NVIDIA RTX PRO 5000 Blackwell", "12.0", 48),
        ("NVIDIA RTX PRO 5000 72GB Blackwell", "12.0", 72),
        ("NVIDIA RTX PRO 4000 Blackwell SFF Edition", "12.0", 24),
        ("NVIDIA RTX 5000 Ada Generation", "8.9", 32),
    ],
)
def test_a_card_by_its_name(name, capability, gib):
    (gpu,) = read(name).gpus
    assert (gpu.compute_capability, gpu.memory) == (capability, gib << 30)


def test_each_card_is_found_as_itself():
    assert [read(name).gpus[0].name for name in hardware.GPUS] == list(hardware.GPUS)


@pytest.mark.parametrize(("name", "gib"), [("DGX Spark", 122), ("GB10 128GB", 122), ("DGX Spark (64 GB)", 59)])
def test_a_spark_has_the_memory_of_its_size(name, gib):
    assert (read(name).memory_gib, read(name).gpus[0].memory) == (gib, 0)
    assert "not a memory size that a Spark has" in read("DGX Spark 96GB")


@pytest.mark.parametrize(
    "name",
    ["RTX 5080 Super", "RTX 5090 D V2", "RTX PRO 3000", "4070 Ti Suprim", "RTX 3080 Laptop", "RTX A5000 Max-Q", "H10"],
)
def test_another_card_is_never_offered_as_a_spelling(name):
    assert read(name).startswith("is not a GPU that the collection knows. Give another")


@pytest.mark.parametrize(
    ("name", "meant"),
    [("Gefroce RXT 3090", "RTX 3090"), ("RTX 4070 Ti Supr", "RTX 4070 Ti Super"), ("DGX Sprak 64GB", "GB10 64GB")],
)
def test_a_misspelt_word_is_corrected(name, meant):
    assert f"Did you mean {meant}?" in read(name)
