"""Mergeable summaries of rows, and what can be solved from them."""
