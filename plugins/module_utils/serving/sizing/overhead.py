"""What a server needs besides its weights and its cache. It is fitted to logs: see docs/explanation/accuracy.md."""

from __future__ import annotations

from ...common.humanize import GIB
from .options import GRAPHS_COUNTED, LEAN_SAMPLER, Options
from .shape import Shape
from .values import count

RESERVED = 450 << 20  # nvidia-smi's total is this much above CUDA's
CONTEXT = GIB // 2  # CUDA's own, taken before vLLM measures anything, so outside its share
MARGIN = GIB  # an extensible cache leaves it free
LIBRARIES, COLLECTIVES, GRAPHS, PICTURES = 0.15 * GIB, 0.3 * GIB, 0.6 * GIB, 1.0 * GIB
ON_SHARED_MEMORY = 4 * GIB  # on a Spark, vLLM's measurement includes what the host side grows by
ON_CPU = 600 << 20  # the worker's process


def of(shape: Shape, options: Options, context: int) -> int:
    """Within the service's share."""
    if not options.gpu:
        return ON_CPU
    text, tokens = shape.text, options.batched_tokens(context)
    hidden, inner = count(text, "hidden_size"), count(text, "intermediate_size")
    routed = count(text, "num_experts_per_tok") * (hidden + 3 * count(text, "moe_intermediate_size", inner))
    forward = tokens * options.number_size * (8 * hidden + max(3 * inner, routed) / options.size("tensor"))
    if shape.towers and not options.is_text_only and not options.args.get("skip-mm-profiling"):
        forward += PICTURES + 48 * 1024 * tokens
    rows = min(options.sequences, tokens) * (1 + options.speculated)
    sampling = rows * count(text, "vocab_size") * (10 if options.since(LEAN_SAMPLER) else 38)
    outside = LIBRARIES + COLLECTIVES * (options.size("tensor") * options.size("pipeline") > 1)
    graphs = GRAPHS * min(max(rows / 256, 0.2), 1) if options.has_graphs and options.since(GRAPHS_COUNTED) else 0
    return int(max(forward, sampling) + graphs + (outside if options.gpu.memory else ON_SHARED_MEMORY))
