"""A module or folder per family: its options, and the fit from a design to plain numbers."""
