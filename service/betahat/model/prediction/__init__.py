"""A fitted model apart from its rows: what predicting takes from it, its exported form, and new rows."""
