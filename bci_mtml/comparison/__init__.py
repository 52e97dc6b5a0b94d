"""From a request to studies, and from those to a report: `evaluate` and the ready-made comparisons."""
