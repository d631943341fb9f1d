"""Searches and averages over subsets of the terms."""
