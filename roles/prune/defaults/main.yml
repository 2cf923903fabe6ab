---
vllm_allow_delete: false
