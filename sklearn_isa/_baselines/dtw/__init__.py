"""Distances by dynamic time warping to a vocabulary, on tslearn's kernel."""
