"""Recall by box feature: matching, features and statistics. Nothing here imports Keras."""
