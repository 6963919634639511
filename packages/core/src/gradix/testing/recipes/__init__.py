"""The ways of adding to a program. Each module ends with its recipes and their weights."""
