"""Covariances of the estimates, and the tests and intervals that follow from them."""
