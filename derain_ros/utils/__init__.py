"""Errors, array types and file helpers that every layer uses."""
