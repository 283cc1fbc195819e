"""Argument validation, progress bars, hashing and a parallel map."""
