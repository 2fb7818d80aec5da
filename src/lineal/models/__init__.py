"""A folder for each model, with its options, its estimation, its fit and its plots."""
