"""What each cause means and what to do about it. A key is a cause's id, with a variant after the slash."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

OWN_TOOLKIT = (
    "Remove CUDA_HOME, FLASHINFER_NVCC and include paths from the service's env to get the runtime's toolkit, and "
    "give a wheel or source runtime the `cuda` version of its torch. If only the sampler is compiled, "
    "VLLM_USE_FLASHINFER_SAMPLER: 0 in env avoids that."
)
NEWER = "Name a newer image or wheel in the runtime, or move its pin with -e vllm_update=SERVICE.runtime."
LESS_MEMORY = (
    "Set MAX_JOBS: 1 in the service's env if kernels were compiling. On a Spark, whose GPU shares the host's memory, "
    "lower gpu-memory-utilization in its args. Otherwise raise container.memory or the machine's memory."
)
FEWER_JOBS = "Lower MAX_JOBS in build_env (for an image, in its build's args), or free some memory."
LARGER_SHM = "Set container.ipc: host, or a container.shm_size such as 16g. Without a container, make room in /dev/shm."
NO_PTX = (
    "A `source` runtime with `cuda` and without `precompiled` compiles machine code for every kernel; an older build "
    "does after -e vllm_update=SERVICE.runtime. Or choose a wheel or an image that was built for the driver's CUDA, "
    "such as vllm==0.34.0 for CUDA 13.0."
)
NEW_CACHE = (
    "Delete the folder torch_compile_cache and start again. It is in the service's cache, under caches/ in vllm_home; "
    "for a server started by hand, in ~/.cache/vllm."
)
IN_IMAGE = "For an image, list it in its build's system_packages."


class Advice(NamedTuple):
    summary: str
    fix: str
    in_build: str = ""  # if the fix differs there


# fmt: off
ADVICE = {  # nopep8: a table, with each summary beside its name
    "batched-tokens-below-block-size": Advice("A batch is smaller than one cache block of this hybrid model.",
        "max-num-batched-tokens must be at least the block size, unless enable-prefix-caching is false."),
    "bad-flag-value": Advice("vLLM refuses the value of a flag, or a combination of flags.",
        "Correct the service's args; `vllm-fleet render HOST` shows the command that they give."),
    "bad-flag-value/template": Advice("The file that chat-template names is not there.",
        "Put the template beside the inventory and set chat-template: .files/NAME. A wheel has no examples/ folder: "
        "vllm:examples/NAME fetches one of those. A server started by hand needs the file's full path, in a container "
        "on a volume."),
    "build-tools-missing": Advice("There is no C or C++ compiler on the PATH.",
        f"Install g++, and remove PATH, CC and CXX from the service's env if they hide it. {IN_IMAGE}",
        f"Install g++. {IN_IMAGE}"),
    "build-tools-missing/headers": Advice("Python's headers are missing, and kernels are compiled against them.",
        f"Install python3-dev for that version of Python, as site.yml does for a wheel or source runtime. {IN_IMAGE}"),
    "build-tools-missing/ninja": Advice("ninja is not on the PATH.",
        "Remove PATH from the service's env, or add ninja to the runtime's packages."),
    "compiler-too-new": Advice("The node's GCC is too new for this nvcc.",
        "Install an older g++, and name it as NVCC_CCBIN, CC and CXX in the service's env; or choose a newer cuda.",
        "Install an older g++, and name it as NVCC_CCBIN, CC and CXX in build_env; or choose a newer cuda."),
    "cuda-header-mismatch": Advice("nvcc and the CUDA headers are of different versions, or nvcc and torch.",
        OWN_TOOLKIT, "Set the runtime's `cuda` to torch's version, and remove CUDA_HOME from build_env."),
    "cuda-library-missing": Advice("A CUDA library is missing: vLLM or a kernel was built for another CUDA than torch.",
        "Set the runtime's `cuda` to the version that its vLLM was built for, or use an image. Remove "
        "LD_LIBRARY_PATH from the service's env if it hides the library."),
    "cuda-library-missing/link": Advice("The linker lacks a CUDA library: the toolkit is incomplete.",
        "Remove the runtime's `toolkit` and any CUDA_HOME of your own, to get a complete toolkit."),
    "cuda-out-of-memory": Advice("The GPU ran out of memory.",
        "While weights load: choose a smaller or quantized model, or raise tensor-parallel-size. Later: lower "
        "gpu-memory-utilization, max-num-seqs or max-num-batched-tokens in the service's args. `nvidia-smi` shows "
        "whether something else holds memory."),
    "cuda-toolkit-missing": Advice("There is no nvcc, and a kernel has to be compiled.", OWN_TOOLKIT,
        "Give the runtime a `cuda` version, so that it gets a toolkit. An image needs a base that has nvcc."),
    "cuda-toolkit-missing/part": Advice("The CUDA toolkit is incomplete.",
        "Install the rest of it, or remove the runtime's `toolkit` and any CUDA_HOME to get a complete one."),
    "custom-all-reduce-failure": Advice("vLLM's own all-reduce between the GPUs failed.",
        "Take expandable_segments:True out of PYTORCH_CUDA_ALLOC_CONF and PYTORCH_ALLOC_CONF in the service's env, or "
        "set disable-custom-all-reduce: true in its args."),
    "disk-full": Advice("The disk is full.",
        "Free some space: gpufleet.vllm.prune lists what is unused, and `docker builder prune` drops Docker's build "
        "cache. Or point vllm_model_dir or vllm_home at a larger disk."),
    "download-failed": Advice("A download from the hub failed.",
        "Check that the node reaches the hub, and set HTTPS_PROXY in the service's env if it needs a proxy. site.yml "
        "downloads a service's model before the server starts."),
    "download-failed/vocabulary": Advice("openai-harmony cannot get gpt-oss's vocabulary.",
        "Take any TIKTOKEN_ variable out of the service's env and pass -e vllm_update=SERVICE.model, which stages it. "
        "For a server started by hand, TIKTOKEN_ENCODINGS_BASE names a folder that has o200k_base.tiktoken."),
    "driver-library-mismatch": Advice("NVIDIA's kernel module and the driver libraries in use differ in version.",
        "If `nvidia-smi` fails on the node too, its driver was upgraded: reboot, and hold it with "
        "nvidia_driver_version. Otherwise the image's cuda-compat libraries hide the node's: put the node's first with "
        "LD_LIBRARY_PATH: /usr/lib/x86_64-linux-gnu (or aarch64-linux-gnu) in its env, or upgrade the driver."),
    "driver-library-mismatch/stub": Advice("A toolkit's stub of libcuda was loaded in place of the driver's library.",
        "Remove the folder `stubs` from LD_LIBRARY_PATH in the service's env. It is only for linking."),
    "driver-too-old": Advice("The NVIDIA driver is older than the runtime's CUDA needs.",
        "Choose an image or a `cuda` that the driver supports (see `nvidia-smi`), or raise nvidia_driver_version; a "
        "Spark gets its driver only with DGX OS's updates. CUDA also calls the driver insufficient where it finds "
        "none, as in a container without GPUs."),
    "driver-too-old/ptx": Advice("A kernel has only PTX for this GPU, from a newer CUDA than the driver can compile.",
        f"{NO_PTX} If it is FlashAttention's, attention-backend: FLASHINFER in args avoids it, and for a vision model "
        "mm-encoder-attn-backend: TORCH_SDPA. Except on a Spark, a higher nvidia_driver_version helps too."),
    "engine-timeout": Advice("The engine timed out waiting for a worker.",
        "If a kernel was compiling for a request, raise VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS (300 by default) in the "
        "service's env, and keep the kernel caches between starts, as site.yml does. Otherwise a worker hangs: read "
        "the other ranks' logs."),
    "engine-timeout/start": Advice("The API server timed out waiting for the engine to start.",
        "Raise VLLM_ENGINE_READY_TIMEOUT_S in the service's env."),
    "gpu-fault": Advice("The driver reports a fault of the GPU or its link.",
        "Reboot the node. If it comes back, check the card's power, cooling and riser, try a lower "
        "nvidia_driver_power_limit, and run gpufleet.vllm.doctor."),
    "gpu-memory-in-use": Advice("Too little GPU memory is free, or its use changed during the start.",
        "Find it with `nvidia-smi` (often an orphaned VLLM::EngineCore) and end it; -e vllm_replace=true stops another "
        "server. Services that share a GPU need gpu-memory-utilization values that add up to less than 1. On a Spark "
        "the page cache counts as used, too."),
    "host-out-of-memory": Advice("The host ran out of memory (RAM), or the container reached its memory limit.",
        LESS_MEMORY, FEWER_JOBS),
    "host-out-of-memory/killed": Advice("A process got SIGKILL, most likely from the host's OOM killer.",
        f"`journalctl -k -g 'Killed process'` on the node confirms it. {LESS_MEMORY}", FEWER_JOBS),
    "image-not-found": Advice("The registry does not have the image, or hides it.",
        "Check the name and the tag; a private image needs a login in vllm_registries. Old nightlies are deleted: "
        "name a release, or update the pin with -e vllm_update=SERVICE.runtime."),
    "image-not-found/platform": Advice("The image is not built for this node's processor.",
        "Give this host a runtime that is built for its processor (x86-64 or aarch64)."),
    "kernel-crash": Advice("A GPU kernel crashed. That is usually a bug in the kernel, not a lack of memory.",
        "With speculative decoding such as MTP, lower num_speculative_tokens or remove speculative-config. Otherwise "
        "try another attention-backend, enforce-eager: true or a newer runtime. CUDA_LAUNCH_BLOCKING: 1 in the "
        "service's env makes the traceback show the kernel."),
    "kv-cache-too-small": Advice("Out of memory: after the weights, too little is left for the KV cache.",
        "A lower max-model-len, a higher gpu-memory-utilization (or kv-cache-memory-bytes) or kv-cache-dtype: fp8 in "
        "the service's args makes room; so does a smaller model."),
    "model-access-denied": Advice("The hub refuses the model: it is gated or private, or its name is wrong.",
        "Accept its terms on its page, and set vllm_hf_token (vLLM's HF_TOKEN) to a token that may read it."),
    "model-folder-missing": Advice("The server finds no model at that path.",
        "Correct the path. In a container, mount the folder as a volume at that path; site.yml does so for the "
        "service's `model`. The folder must hold config.json and the weights."),
    "nccl-failure": Advice("The GPUs or the nodes cannot talk to each other.",
        "NCCL_DEBUG: INFO in the service's env shows where. On one node, try NCCL_P2P_DISABLE: 1 and container.ipc: "
        "host. Between nodes, check NCCL_SOCKET_IFNAME, GLOO_SOCKET_IFNAME, NCCL_IB_HCA and the other ranks' logs."),
    "no-gpu-in-container": Advice("The server sees no GPU.",
        "Check `nvidia-smi` on the node, and the service's `gpus`. site.yml installs the driver and the container "
        "toolkit, and passes the GPUs in; a container started by hand needs --gpus all."),
    "no-gpu-in-container/too-few": Advice("The server asks for more GPUs than it can see.",
        "Give the service more `gpus`, or lower its tensor, pipeline or data parallel size. CUDA numbers the visible "
        "GPUs from 0, whatever `nvidia-smi` calls them."),
    "no-wheel-for-platform": Advice("A package has no wheel for this processor, system or Python.",
        "Take a release's wheel, since a nightly often lacks one for aarch64, or choose a Python that the package "
        "has wheels for. Otherwise use an image or a `source` runtime."),
    "not-staged": Advice("The server wants a file from the hub that the node lacks, and it runs offline.",
        "Pass -e vllm_update=SERVICE.model, which stages the repositories that the model's configuration names. If its "
        "code fetches others, set HF_HUB_OFFLINE: 0 in the service's env, with HTTPS_PROXY if the node needs one."),
    "package-version-mismatch": Advice("Two Python packages have conflicting versions.",
        "Drop the package from the runtime's `packages` or `overrides`, or name the version that this line asks for."),
    "package-version-mismatch/flashinfer": Advice("FlashInfer and its precompiled kernels differ in version.",
        "Install flashinfer-cubin and flashinfer-jit-cache in the version of flashinfer-python, from FlashInfer's own "
        "index, or uninstall them. In a runtime, remove them from `packages` and `overrides`."),
    "permission-denied": Advice("Permission denied: the server's user cannot access a file or a folder.",
        "Let that user own it (chown), or change the service's `user` or container.user. Docker creates a volume's "
        "missing parent folders as root, so mount the parent too. A cache must not be on a read-only volume.",
        "Let the user that builds own it (chown), or build in a folder that it may write to."),
    "pinned-memory-unavailable": Advice("vLLM needs pinned host memory, which is switched off, as it is under WSL2.",
        "Under WSL2, set VLLM_WSL2_ENABLE_PIN_MEMORY: 1 in the service's env. If that fails, `wsl --update`."),
    "port-in-use": Advice("The port is already in use by another process.",
        "Find it with `ss -ltnp` and end it, or choose another port in the service's args. -e vllm_replace=true stops "
        "another server that holds it."),
    "ray-cluster-incomplete": Advice("Ray's cluster lacks GPUs that vLLM needs, or knows a node by another address.",
        "`ray status` shows what has joined. Join the other node, and set VLLM_HOST_IP on each to the address that Ray "
        "knows it by. Or give the service `nodes` and remove distributed-executor-backend, which needs no Ray."),
    "shared-memory-too-small": Advice("/dev/shm is too small.", LARGER_SHM),
    "shared-memory-too-small/bus": Advice("A bus error, most likely from a full /dev/shm.",
        f"`df /dev/shm` where the server runs confirms it. {LARGER_SHM}"),
    "stale-compile-cache": Advice("The compile cache holds a broken entry.", NEW_CACHE),
    "stale-compile-cache/replayed": Advice("A graph from the compile cache no longer fits the model.", NEW_CACHE),
    "torch-abi-mismatch": Advice("A compiled package was built for another torch or CUDA than the one installed.",
        "Remove the runtime's `torch`, `overrides` or `packages` that replace what vLLM asks for, or build vLLM for "
        "this torch as a `source` runtime. -e vllm_update=SERVICE.runtime resolves the packages afresh."),
    "unknown-flag": Advice("This version of vLLM does not know a flag or a setting.",
        "`vllm-fleet check` names what has replaced a flag. Correct the service's args or env, or choose a runtime "
        "that has it."),
    "unsupported-gpu-arch": Advice("The runtime has no kernel for this GPU's architecture.",
        f"It needs a build for this GPU, with CUDA 13 for a Spark. {NEWER} A `source` runtime builds for the node. "
        "Remove FLASHINFER_CUDA_ARCH_LIST and TORCH_CUDA_ARCH_LIST from the service's env if they name other GPUs."),
    "unsupported-gpu-arch/backend": Advice("The runtime has no kernel for this model and its settings on this GPU.",
        "The error gives each backend's reason. If one is a setting, such as kv-cache-dtype, change it in args. "
        "Otherwise take a runtime that has a backend for this GPU, or another model or quantization."),
    "unsupported-gpu-arch/compiler": Advice("The compiler does not know an architecture, or an instruction for it.",
        "Choose a newer `cuda` or image, or correct FLASHINFER_CUDA_ARCH_LIST and TORCH_CUDA_ARCH_LIST in the "
        "service's env.", "Choose a newer `cuda` or base image, or correct the build's TORCH_CUDA_ARCH_LIST."),
    "unsupported-gpu-arch/feature": Advice("This GPU lacks a number format or a kernel that the service asks for.",
        "Choose a checkpoint in another quantization, or another dtype, kv-cache-dtype or attention-backend in args."),
    "unsupported-gpu-arch/shared-memory": Advice("A kernel needs more on-chip shared memory than this GPU has.",
        "Choose another attention-backend or kv-cache-dtype in args, a newer runtime, or another GPU. /dev/shm has "
        "nothing to do with it."),
    "unsupported-model": Advice("The runtime's vLLM or transformers does not know this model.",
        f"{NEWER} If transformers alone is of the wrong version, name the right one in the runtime's `overrides`."),
    "unsupported-model/weights": Advice("This vLLM cannot load the checkpoint, often because of its quantization.",
        f"{NEWER} Or choose another checkpoint of the model."),
    "weights-corrupt": Advice("A file of weights is incomplete or damaged.",
        "Download it again; a clone without Git LFS has only pointers. For a model that site.yml fetched, "
        "-e vllm_rehash=true finds the file and replaces it."),
}
# What a log's own figures add. Of a cause's patterns, the first that fits counts.
FIGURES: dict[str, dict[str, str | Callable[[re.Match[str]], str]]] = {  # nopep8: a table too
    "batched-tokens-below-block-size": {r"block_size \((\d{1,9})\)": lambda found: (
        f"Set max-num-batched-tokens: {1 << int(found[1]).bit_length()} in args, above the block size of {found[1]}.")},
    "bad-flag-value": {
        r"derived max_model_len \(\w+=(\d+)": r"Set max-model-len: \1 or less, the model's own limit.",
        r"attention heads \((\d+)\)": r"Choose a tensor-parallel-size that divides \1.",
        r"available GPUs \((\d+)\)": r"Lower tensor-parallel-size to \1, or give the service more `gpus`.",
        r"invalid (tool.call|reasoning) parser": lambda found: (
            f"Give {found[1].replace(' ', '-')}-parser one of the names in that line."),
        r"--([\w-]+) requires --([\w-]+)": r"Add \2, or remove \1.",
        r"argument --([\w-]+)": r"The flag is \1."},
    "cuda-library-missing": {r"libcu(?:dart|blas|blasLt)\.so\.(\d+)": r"Something needs CUDA \1."},
    "driver-too-old": {r"cuda>=(\d+\.\d+)": r"The image needs a driver for CUDA \1.",
        r"found version (\d\d)0(\d)0": r"The driver goes up to CUDA \1.\2.",
        r"Triton Error.*image is invalid": "Triton's own ptxas is too new for the driver. TRITON_PTXAS_PATH in env can "
        "name an older one."},
    "gpu-memory-in-use": {r"\((\d{1,6}\.?\d*)/([1-9]\d{0,6}\.?\d*) GiB\)": lambda found: (
        f"Only {found[1]} of {found[2]} GiB are free" + (f", enough for gpu-memory-utilization: {share}."
        if (share := int(float(found[1]) / float(found[2]) * 100 - 1) / 100) >= 0.3 else "."))},
    "host-out-of-memory": {r"Too large swap space": "Lower swap-space in args."},
    "kv-cache-too-small": {
        r"(?:maximum model length is |stored in KV cache \()([1-9]\d*)": r"Set max-model-len: \1 or less.",
        r"Mamba cache blocks \(([1-9]\d*)\)": r"Set max-num-seqs: \1 or less."},
    "model-access-denied": {r"huggingface\.co/(?:api/models/)?(?!docs/)([\w.-]+/[\w.-]*\w)": r"The model is \1."},
    "nccl-failure": {r"GID index (\d+)": r"GID index \1 may have changed: remove NCCL_IB_GID_INDEX from env.",
        r"ibv_reg_mr\w* failed with error Cannot allocate memory": "RDMA cannot register memory. On a Spark with "
        "kernel 7.0.0-1019-nvidia, boot with kho=off, or boot a 6.17 kernel. Elsewhere, lift the memlock limit.",
        r"Unable to find address for: ([\w.@-]+)": r"This node has no address on \1, which Gloo was told to use. "
        "`ip -br address` shows the choices for GLOO_SOCKET_IFNAME.",
        r"no socket interface found": "NCCL finds no interface with an address. `ip -br address` shows the choices for "
        "NCCL_SOCKET_IFNAME."},
    "port-in-use": {r"(?:', |port: |[\d\]]:)(\d{2,5})\b(?![:.]\d)": r"Port \1 is taken."},
    "shared-memory-too-small": {r"(\d+ MiB) required, (\d+ MiB) free": r"It needs \1 and has \2."},
    "unknown-flag": {r"(?:arguments|option): .*?(--[\w.-]+(?:.* --[\w.-]+)?)": lambda found: (
        "Remove or rename " + ", ".join(re.findall(r"(?<!\S)--[\w.-]+", found[1])) + ".")},
    "unsupported-gpu-arch": {r"'(sm_\w+)' is not defined": r"If Triton's own ptxas is the one that lacks \1, set "
        r"TRITON_PTXAS_PATH in env to that of CUDA 13 (/usr/local/cuda/bin/ptxas in an image)."},
    "unsupported-model": {r"until v([\d.]*\d)": r"vLLM \1 is the last version that supports this model.",
        r"model type `(\w+)`|architectures \['(\w+)": r"It needs a version that knows \1\2."},
}
# fmt: on


def fix(key: str, message: str, in_build: bool = False) -> str:
    advice = ADVICE[key]
    general = advice.in_build if in_build and advice.in_build else advice.fix
    for pattern, text in FIGURES.get(key.partition("/")[0], {}).items():
        if found := re.search(pattern, message):
            return f"{found.expand(text) if isinstance(text, str) else text(found)} {general}"
    return general
