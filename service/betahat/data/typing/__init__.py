"""Decides whether text holds numbers, dates or labels."""
