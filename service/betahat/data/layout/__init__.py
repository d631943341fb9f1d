"""Finds the table among a file's titles, notes and summary rows."""
