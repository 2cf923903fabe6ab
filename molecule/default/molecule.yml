---
scenario:
  test_sequence: [destroy, create, check, verify tests/bare, converge, idempotence, verify tests/converged, destroy]
