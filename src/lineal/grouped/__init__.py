"""Many fits of one model: one for each group, or for each window of rows."""
