"""One file for each algorithm of `linear_filter` on the CPU."""
