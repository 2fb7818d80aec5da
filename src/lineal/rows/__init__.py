"""A formula applied to a source, as a stream of batches of numbers."""
