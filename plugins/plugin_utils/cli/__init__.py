"""The vllm-fleet command: whatever needs only files or a URL."""
