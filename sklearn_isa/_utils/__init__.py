"""Parameter validation, warnings, the progress bar and properties of the process."""
