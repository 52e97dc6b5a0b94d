"""The estimators that users construct: the decoder, and the baselines by name."""
