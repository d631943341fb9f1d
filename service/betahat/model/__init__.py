"""Resolves the model fields of a request into a fitted model."""
