"""Plots, as Vega-Lite specs. `betahat.render.plots` has the pieces that they share."""
