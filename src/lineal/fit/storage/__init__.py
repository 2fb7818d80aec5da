"""The model file, and pickles."""
