"""The version of lineal, apart from the package's front so that any layer may import it."""

__version__ = "0.2.0"
