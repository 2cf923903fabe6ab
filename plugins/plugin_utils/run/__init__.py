"""What the hosts of one run agree on."""
