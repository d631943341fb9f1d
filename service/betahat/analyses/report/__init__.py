"""The report: one page on one model, for people who did not fit it."""
