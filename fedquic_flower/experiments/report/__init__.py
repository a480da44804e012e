"""Pages that are one file each, and need neither scripts nor a network."""

from fedquic_flower.experiments.report.shares_page import write_shares_page

__all__ = ["write_shares_page"]
