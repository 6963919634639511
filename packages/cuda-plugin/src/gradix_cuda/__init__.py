"""The CUDA back end of gradix."""
