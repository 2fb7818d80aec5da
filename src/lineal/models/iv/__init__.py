"""Instrumental variables: two-stage least squares and LIML."""
