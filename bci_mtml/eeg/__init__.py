"""From trials to decisions: covariances, alignment, the decoder, its peers and model files."""
