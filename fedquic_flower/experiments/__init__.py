"""Data sets, splits, scores, the paper's tables and the report."""
