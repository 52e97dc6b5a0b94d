"""A user's files: finding those that DATA names, telling whose they are, and reading them."""
