"""A small centre-point detector and its data set."""
