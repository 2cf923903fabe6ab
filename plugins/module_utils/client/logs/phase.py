"""Where a start is."""

from __future__ import annotations

import re

LOADER = r"(?:Loading (?:\w+ checkpoint shards|safetensors using)|Multi-thread loading)"
# The latest line that matches gives the phase. Lines that repeat while nothing moves, such as shm_broadcast's and
# the access log's, must match nothing here. Source: the messages of vLLM 0.33.0, and older logs in the fixtures.
MILESTONES = tuple(
    (re.compile(pattern), text)
    for pattern, text in (
        (r"Resolved architecture|Initializing a V\d LLM engine", "starting the engine"),
        (r"distributed_init_method=", "connecting workers"),
        (r"Starting to load model|Loading model from scratch", "loading weights"),
        # From 0.35 only EAGLE-3's kind of draft is announced. Any other shows as a second count of shards.
        (r"Loading drafter model|Using Eagle3 auxiliary layers", "loading the draft model"),
        (rf"{LOADER}.*\| *([\d.]+[kMGT]?/[\d.]+[kMGT]?)", r"loading shards \1"),  # InstantTensor counts bytes
        (r"Loading weights took|Model loading took", "preparing the model"),
        (r"for vLLM's torch\.compile|Dynamo bytecode transform|Directly load|Cache the graph", "compiling"),
        (r"Compiling a graph for", "compiling"),
        (r"torch\.compile (?:takes|took)", "profiling memory"),
        (r"Available KV cache memory|KV cache size:", "warming up"),
        (r"Autotuning process starts", "tuning kernels"),
        (r"(?:DeepGEMM|DeepGemm|JIT kernel).* warmup.*?: +(\d+%)", r"warming up kernels \1"),
        (r"Capturing .*(?:CUDA graph|cudagraph).*?: +(\d+%)", r"capturing graphs \1"),
        (
            r"Graph capturing finished|init engine \(.*took|Supported.tasks|Starting vLLM (?:API )?server",
            "starting the API",
        ),
        (r"Application startup complete", "ready"),
    )
)
LOADING, READY = 2, len(MILESTONES) - 1  # places in MILESTONES
# These show that a start is under way, but not that it advances.
UNDER_WAY = re.compile(
    r"No available shared memory broadcast block|Waiting for .*core engine proc|vLLM is using nccl|non-default args"
    r"|vLLM API server version|█ +version \d|Automatically detected platform|Using max model len|downloading weights"
    r"|Using model weights format|(?:\.safetensors|Fetching \d+ files|Downloading[^:]{0,99}): +\d+%|Loading JIT ops"
    r"|Waiting for (?:init message|application startup|creating a placement)|waiting for another server to finish"
    r"|Pulling fs layer|: Downloading +\[|Using \S+ (?:attention )?backend|Chunked prefill is enabled"
)


def milestone(line: str) -> tuple[int, str] | None:
    """Its place in MILESTONES, and its words."""
    for step, (pattern, text) in enumerate(MILESTONES):
        if match := pattern.search(line):
            return step, match.expand(text)
    return None


def phase(log: str) -> str:
    """A few words, which change only when the start advances."""
    reached = map(milestone, reversed(log.splitlines()))  # also splits a progress bar at each redrawing
    return next((found[1] for found in reached if found), "starting")
