"""Where a signal comes from. Each module has one `Source`; see `online.source`."""
