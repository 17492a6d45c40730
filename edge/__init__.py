"""Being a server below and a client above: one round, its messages, and their transport."""
