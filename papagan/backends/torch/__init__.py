"""Model folders on PyTorch: Triton kernels and graphs on CUDA, and plain torch on any device."""
