"""One handler per kind of array: dense arrays, labels with their weights, and bounding boxes."""
