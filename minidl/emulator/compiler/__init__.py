"""From a Python function and the types of its arguments to a list of steps that the machine can run."""
