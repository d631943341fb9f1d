"""Derivatives and inverses of expressions, and the curves and constraints that rest on them."""
