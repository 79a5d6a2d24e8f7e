"""The algorithms of `conv1d`: those of any rank, and those for images, on images of one row."""
