"""Data, methods and a protocol as a grid of work, and how one cell of it is fitted and scored."""
