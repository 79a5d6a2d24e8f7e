"""One file for each algorithm on the CPU."""
