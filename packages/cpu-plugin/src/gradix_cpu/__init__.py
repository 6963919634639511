"""The CPU back end of gradix: kernels become native code through LLVM."""
