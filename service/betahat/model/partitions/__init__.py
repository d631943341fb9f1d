"""Fits by passes over rows that are never in memory together, and the summaries that those passes give."""
