"""The multitask decoder: its estimator, its fitted parts and its model file."""
