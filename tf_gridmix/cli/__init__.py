"""The `tf-gridmix` command line: argument parsing and signal handling."""
