"""From a service to a running, verified server, and back."""
