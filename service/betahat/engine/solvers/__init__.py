"""Fits that take more than one least-squares solution."""
