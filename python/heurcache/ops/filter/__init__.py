"""Linear filters of any rank, with borders."""
