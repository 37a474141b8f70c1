"""The inner loops, written as templates that emit LLVM vector code for an instruction set."""
