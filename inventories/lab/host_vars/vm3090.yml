---
# A Debian VM under Proxmox with two RTX 3090 passed through.
# It runs the workstation's settings on a nightly vLLM, with thinking off.
vllm_like: dual3090

vllm_services:
  qwen:
    runtime: nightly-wheel
    args:
      default-chat-template-kwargs: {enable_thinking: false}
