"""Vega-Lite specs, and images of them."""
