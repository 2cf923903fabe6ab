---
# A DGX Spark with a community image.
#
# Left out of the original launch:
#   VLLM_ATTENTION_BACKEND                     attention-backend says the same
#   VLLM_FLASHINFER_FORCE_TENSOR_CORES         gone before this vLLM
#   VLLM_TORCH_COMPILE, VLLM_ENABLE_PREFIX_CACHING   vLLM does not read them
#   TORCH_CUDA_ARCH_LIST=12.1f                 torch rejects it
#   the volume for the hub's cache             the weights are staged, from vllm_hf_caches if they are there
vllm_hf_caches: [~/huggingface/hub]

vllm_services:
  coder:
    runtime: spark-t5
    model: Qwen/Qwen3-Coder-Next-FP8
    profiles: [qwen-tools]
    gpus: 0
    api_key: auto
    args:
      host: 0.0.0.0
      port: 18080
      served-model-name: qwen3-coder-next
      load-format: fastsafetensors
      attention-backend: flashinfer
      max-model-len: 262144
      block-size: 128
      max-num-seqs: 16
      max-num-batched-tokens: 65536  # with 131072 the machine began to swap on long contexts
      gpu-memory-utilization: 0.80  # 0.90 ran out of memory within an hour
      kv-cache-dtype: auto
      enable-prefix-caching: true
      trust-remote-code: true
      disable-uvicorn-access-log: true
      kv-cache-metrics: true
      cudagraph-metrics: true
      enable-mfu-metrics: true
      compilation-config: {max_cudagraph_capture_size: 512}
      tensor-parallel-size: 1
    env:
      VLLM_LOGGING_LEVEL: INFO
      VLLM_LOG_STATS_INTERVAL: 10
      VLLM_FLOAT32_MATMUL_PRECISION: high
      NVIDIA_TF32_OVERRIDE: 1
      TORCH_ALLOW_TF32_CUBLAS_OVERRIDE: 1
      PYTHONHASHSEED: 0
      VLLM_FLASHINFER_MOE_BACKEND: throughput  # remove when the image reaches vLLM 0.24
      VLLM_USE_V2_MODEL_RUNNER: 0  # remove when the image reaches vLLM 0.34
    container:
      network: bridge
      ipc: host
      shm_size: 64gb
      memory: 110g
      memory_swap: 120g
      pids_limit: 4096
