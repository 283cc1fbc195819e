"""Readers for box annotations, and their join to images."""
