"""One module per command, and the run directory that they write."""
