"""The ways in which an attack makes its updates look honest."""
