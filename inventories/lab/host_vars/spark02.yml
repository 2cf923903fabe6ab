---
# A DGX Spark with an image and a model that exist only on the machine.
spark_reserve_gib: 11  # for the 0.90 below, which has frozen other Sparks; the default of 16 allows 0.86

vllm_services:
  qwen:
    runtime: qwen35-hybrid
    model: ~/models/qwen35-122b-hybrid-int4fp8
    profiles: [qwen-tools, qwen-reasoning, mtp]
    api_key: auto
    args:
      host: 0.0.0.0
      port: 8000
      served-model-name: qwen
      max-model-len: 262144
      max-num-seqs: 4
      max-num-batched-tokens: 32768
      gpu-memory-utilization: 0.90
      load-format: fastsafetensors
      attention-backend: FLASHINFER
      enable-chunked-prefill: true
      generation-config: auto
      override-generation-config:
        temperature: 0.6
        top_p: 0.95
        top_k: 20
        presence_penalty: 0.0
        repetition_penalty: 1.0
