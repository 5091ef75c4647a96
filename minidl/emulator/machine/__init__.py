"""The imaginary card. It runs a step for thousands of threads at once, each variable being a NumPy vector."""
