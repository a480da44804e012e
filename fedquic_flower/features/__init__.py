"""Windows and the feature sets."""
