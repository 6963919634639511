"""The mutable layers, with the constructors, attributes and initial weights of Flax NNX."""
