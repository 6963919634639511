"""The two small libraries that JAX's tutorials use. The package gradix-nn is the one for real work."""
