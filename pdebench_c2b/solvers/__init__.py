"""PDE solvers: float64 arrays in and out, with the batch first. One module solves one equation."""
