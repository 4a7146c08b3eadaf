"""The optimisation behind the estimator: the problem, its separation oracle, and two solvers."""
