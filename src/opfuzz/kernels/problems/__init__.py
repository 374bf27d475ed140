"""KernelBench's problems and solutions, as they are written."""
