"""What all estimators share: the base class, labels, persistence and the feature interface."""
