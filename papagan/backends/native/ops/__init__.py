"""The operations of a step, in Numba. Only the compiler's process imports them; a server loads their machine code."""
