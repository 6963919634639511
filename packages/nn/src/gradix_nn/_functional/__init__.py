"""The arithmetic of each layer as plain functions of arrays, shared by the mutable and the immutable layers."""
