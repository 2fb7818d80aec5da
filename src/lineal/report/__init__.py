"""Plots, side-by-side tables and the HTML report."""
