"""Tables, figures and the HTML page, from a table of results."""

from bci_mtml.report.page import write_report

__all__ = ["write_report"]
