"""How a metric is found: one solver a file."""
