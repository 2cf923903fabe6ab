"""Looking after a node between changes: its status, its drift from the lock, and what it no longer needs."""
