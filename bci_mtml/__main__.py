"""`python -m bci_mtml` is the `bci-mtml` command."""

from bci_mtml.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
