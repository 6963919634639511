"""Neural-network modules, layers, optimisers and checkpoints for gradix."""
