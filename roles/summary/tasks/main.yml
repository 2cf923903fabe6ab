---
- name: Print the table  # noqa: run-once[task]
  gpufleet.vllm.summary:
  run_once: true
