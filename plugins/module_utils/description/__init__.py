"""What the inventory asks for: its shape, and the reading and checking of it."""
