"""One page on how a training went, and on what its model gets wrong."""

from mmdino.apis.report.job import Report, write_report

__all__ = ["Report", "write_report"]
