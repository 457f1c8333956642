"""A released import path."""

from fldash.core.home import home

__all__ = ["home"]
