"""The release of gradix."""

__version__ = "0.1.0"
