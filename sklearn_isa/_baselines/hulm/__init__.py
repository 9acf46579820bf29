"""The hidden-unit logistic model: its estimator, and its chains in torch and in numba."""
