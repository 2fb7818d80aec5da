"""Frames and files as batches of rows, and who runs a pass over them."""
