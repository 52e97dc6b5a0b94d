"""Public EEG data sets, which are asked for by name and downloaded."""
