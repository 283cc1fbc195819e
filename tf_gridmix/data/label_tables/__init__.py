"""Reading a directory of images whose labels are in a CSV file."""
