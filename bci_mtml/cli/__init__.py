"""The `bci-mtml` command: one thin module a subcommand."""
