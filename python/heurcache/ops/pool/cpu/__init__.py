"""One file for each algorithm of pooling on the CPU."""
