"""Absorbs sets of fixed effects: takes them out of every column, with no dummy for any level."""
