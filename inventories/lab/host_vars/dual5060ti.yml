---
# A Docker host with two RTX 5060 Ti of 16 GB.
vllm_hf_caches: [/mnt/data/.cache/huggingface/hub]

vllm_services:
  qwen:
    runtime: nightly
    model: QuantTrio/Qwen3.5-27B-AWQ
    profiles: [two-geforce-cards, qwen-tools, qwen-reasoning, mtp]
    api_key: auto
    args:
      host: 0.0.0.0
      port: 8000
      max-model-len: 131072
      max-num-seqs: 1
      gpu-memory-utilization: 0.87
      language-model-only: true
      performance-mode: interactivity
      compilation-config:
        cudagraph_capture_sizes: [1, 2, 4, 8, 16, 24, 32]
        max_cudagraph_capture_size: 32

vllm_comparisons:
  mtp:
    profiles: [mtp, none]
    depths: [1K, 32K]
