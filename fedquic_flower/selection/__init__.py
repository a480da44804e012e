"""Mutual information, cross-entropy search and the rankers."""
