"""The kernels that ship, a folder for each operator."""
