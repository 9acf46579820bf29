"""ShapeletTransformer: distances to random subsequences of the training data."""
