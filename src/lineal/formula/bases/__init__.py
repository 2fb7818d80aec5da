"""Functions in a formula that turn a column into several, so that a linear model can follow a curve."""
