"""The training loop of all networks: it takes a `TrainingConfig` and returns a result."""
