"""What every method does first: covariances, recentring, and the runs within which trials are compared."""
