"""What is particular to each file format. `files.recordings` chooses among these readers."""
