"""What every EEG method offers, and a scorer that keeps to it."""
