"""One module per method: its geometry, its map function and its layer."""
