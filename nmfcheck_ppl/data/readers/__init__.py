"""One module for each kind of file. `read.read_counts` chooses among them."""
