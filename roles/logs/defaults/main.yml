---
vllm_logs_service: ""
vllm_logs_lines: 100
