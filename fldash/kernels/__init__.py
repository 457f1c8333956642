"""Numerical routines on a round's updates. Arrays go in, and arrays come out."""
