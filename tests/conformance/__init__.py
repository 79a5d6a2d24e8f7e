"""Runs every registered algorithm, forced, on generated problems, against an independent oracle.

HEURCACHE_TEST_PROBLEMS sets the number of problems for each operator, and HEURCACHE_TEST_SEED the
seed. A failure names the seed and the problem's number.
"""

from .suite import check_operator

__all__ = ["check_operator"]
