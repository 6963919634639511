"""Turns a kernel into the text of an LLVM module."""
