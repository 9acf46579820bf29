"""ISAClassifier and ISARegressor, and the models that they fit on the features."""
