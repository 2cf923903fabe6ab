---
# A Blackwell workstation that builds vLLM's main branch.
# The original launch had no-calculate-kv-scales (refused from vLLM 0.28 on),
# VLLM_USE_FLASHINFER_MOE_FP4 (removed in 0.24) and qwen3_xml (the same parser as qwen3_coder since 0.24).
vllm_services:
  qwen:
    runtime: cu132
    model: ~/Models/Qwen3.6-35B-A3B-NVFP4
    profiles: [qwen-tools, qwen-reasoning, flags-author]
    api_key: auto
    args:
      host: 0.0.0.0
      port: 8082
      served-model-name: Qwen3.6-35B-A3B-NVFP4
      kv-cache-dtype: fp8
      quantization: modelopt
      async-scheduling: true
      enable-chunked-prefill: true
      attention-backend: flashinfer
      moe-backend: marlin
      trust-remote-code: true
    env:
      PYTORCH_CUDA_ALLOC_CONF: expandable_segments:True
      VLLM_USE_FLASHINFER_SAMPLER: 0

vllm_comparisons:
  flag-sets:
    profiles: [flags-author, flags-nvidia, flags-gemini]
    depths: [1K, 32K]
