"""The baselines of the paper: DTW distances, an LSTM classifier and HULM."""
