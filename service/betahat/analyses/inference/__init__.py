"""The fit, and tests of its terms and coefficients."""
