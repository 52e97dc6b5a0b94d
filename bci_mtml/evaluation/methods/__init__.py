"""What is compared: our methods by name and users' estimators, each with a name and a fingerprint."""
