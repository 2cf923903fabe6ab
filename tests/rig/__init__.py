"""Real parts for tests: systemd hosts in containers, a private registry and vLLM built for the CPU."""
