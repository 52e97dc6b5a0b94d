"""People's own files: recordings, epochs, archives, manifests and BIDS roots."""
