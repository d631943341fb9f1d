"""Plots, as Vega-Lite specs. `spec` has the shared pieces, and `betahat.api.plotting` serves the result."""
