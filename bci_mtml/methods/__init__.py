"""Every EEG method by name: the registry, and an estimator that stands for any of its baselines."""
