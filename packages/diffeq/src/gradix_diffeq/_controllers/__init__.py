"""Step size controllers: each accepts or rejects a step, and chooses the next."""
