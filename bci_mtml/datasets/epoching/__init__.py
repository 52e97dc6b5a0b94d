"""From recordings to trials, for every source: `cutting` does one recording, and `gathering` all of a data set."""
