"""Whether a fit can be trusted: each row's influence, tests of the assumptions, and findings with their remedies."""
