---
namespace: gpufleet
name: vllm
version: 0.2.0
readme: README.md
authors:
  - The vllm-fleet maintainers
description: Take your own machines from a bare OS to a verified vLLM endpoint, and keep them working.
license:
  - GPL-3.0-or-later
tags: [infrastructure, linux, vllm, gpu]
repository: ""
build_ignore:
  - collections
  - dist
  - molecule
  - tests
  - .*
  - "*/__pycache__"
  - "*/.locks"
