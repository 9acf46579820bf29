"""ISATransformer, with its loss, calibration and decoding."""
