"""Tables and figures from stored scores."""

from exaid_agd.report.files import write_report

__all__ = ["write_report"]
