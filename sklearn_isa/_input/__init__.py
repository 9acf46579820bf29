"""Validation and conversion of X: input formats, missing values, scaling and long tables."""
