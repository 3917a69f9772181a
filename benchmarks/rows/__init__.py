"""One module for each measure. Its `measure(server, sizes)` yields lines of the table."""
