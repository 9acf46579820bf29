"""Anomaly detection: the estimator, its scoring function and that function's calibration."""
