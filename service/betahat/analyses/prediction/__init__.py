"""Predictions for new rows, and how good they are."""
