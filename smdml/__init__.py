"""Structural models whose parameters are networks of the characteristics."""
