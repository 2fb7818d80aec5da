"""Summaries of a stream of rows, and the estimates that can be solved from them."""
