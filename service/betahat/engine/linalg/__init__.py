"""Least squares itself: rows become a triangular factor, and the factor gives solutions."""
