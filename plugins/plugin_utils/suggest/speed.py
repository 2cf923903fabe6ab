"""The decode speed to expect. For each token, a GPU reads all the weights that the token uses."""

from __future__ import annotations

from ...module_utils.common.humanize import size
from ...module_utils.serving.sizing import weights
from ...module_utils.serving.sizing.shape import Shape
from ...module_utils.serving.sizing.values import count
from ...module_utils.system.gpus import Gpu
from ..checks import hardware
from ..checks.recipes import Recipe

# In GB/s. Sources: systems/ in ai-dynamo/aiconfigurator for servers, NVIDIA/dgx-spark-playbooks for the Spark, and
# Nvidia_GPU_Specification.md in CYBIRD-D/How-to-Choose-your-LLM-Model-for-translation (secondary) for GeForce cards.
BANDWIDTHS = {
    273: "GB10",
    272: "RTX 4060",
    288: "RTX 4060 Ti",
    320: "RTX 5050",
    360: "RTX 3060",
    448: "RTX 3060 Ti, RTX 3070, RTX 5060, RTX 5060 Ti",
    504: "RTX 4070, RTX 4070 Super, RTX 4070 Ti",
    608: "RTX 3070 Ti",
    672: "RTX 4070 Ti Super, RTX 5070",
    717: "RTX 4080",
    736: "RTX 4080 Super",
    760: "RTX 3080",
    864: "L40S",
    896: "RTX 5070 Ti",
    912: "RTX 3080 Ti",
    936: "RTX 3090",
    960: "RTX 5080",
    1008: "RTX 3090 Ti, RTX 4090, RTX 4090 D",
    1792: "RTX 5090, RTX PRO 6000, RTX PRO 6000 Max-Q",
    1935: "A100",
    3350: "H100",
    4800: "H200, H200 NVL",
    7700: "B200",
}
H100_PCIE = 2000
REACHED = 0.8  # of the bandwidth; aiconfigurator's figure
# Seconds that a layer takes however small it is. The last two are fitted to owners' reports.
DENSE, EXPERTS, SPLIT = 30e-6, 100e-6, 60e-6
USUAL_DEPTH = 48


def bandwidth(gpu: Gpu) -> int:
    name = hardware.known_name(gpu.name)
    if name == "H100" and "pcie" in gpu.name.lower():
        return H100_PCIE
    return next((rate for rate, names in BANDWIDTHS.items() if name in names.split(", ")), 0)


def expected(
    stored: float, model: Shape | None, recipe: Recipe | None, gpus: list[Gpu], split: int
) -> tuple[int | None, str]:
    """Tokens a second for one short request, and why. `split` is the size of the tensor parallelism."""
    if not (rate := min(map(bandwidth, gpus), default=0)):
        return None, f"not estimated, since the bandwidth of {'this GPU' if gpus else 'the memory'} is not known"
    read, depth, has_experts = 0.0, USUAL_DEPTH, False
    if model:
        read, has_experts = weights.read_per_token(stored, model), count(model.text, "num_experts") > 1
        depth = count(model.text, "num_hidden_layers", depth)
    elif recipe and recipe.own:  # in a mixture with 4-bit experts, the other layers have more bits
        read = stored * min(recipe.active * (2 if "4" in recipe.own.precision else 1), 1)
        has_experts = recipe.active < 1
    if not read:
        return None, "not estimated, since the size of the weights is not known"
    fixed = depth * ((EXPERTS if has_experts else DENSE) + SPLIT * (split > 1))
    speed = max(round(1 / (read / split / (rate * 1e9 * REACHED) + fixed)), 1)
    return speed, (
        f"roughly {speed} tokens a second for one request, without speculation: "
        f"each token reads {size(read)} at {f'{split} x ' * (split > 1)}{rate} GB/s"
    )
