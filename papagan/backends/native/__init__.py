"""The CPU back end: a step is one call into code that Numba and LLVM compiled for this processor."""
