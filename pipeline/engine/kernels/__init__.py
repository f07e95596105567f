"""The source of the machine code. Only compiling imports it, since Numba is slow to import."""
