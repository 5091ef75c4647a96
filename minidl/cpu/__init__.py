"""The kernels for the CPU, compiled by Numba's @njit. They take NumPy arrays, and meet minidl.kernels' contracts."""
