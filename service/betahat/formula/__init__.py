"""The language of formulas, filters and constraints, and the designs it describes."""
