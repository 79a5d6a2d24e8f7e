"""Runs every registered algorithm, forced, on generated problems, against an independent oracle.

The operators come from the table of built-ins. One in `ops/FOLDER` needs the file `FOLDER.py` here,
with a function of the operator's name that takes a `cases.Generator` and returns a `cases.Case`.
A private operator's function leaves out the prefix "heurcache.".

HEURCACHE_TEST_PROBLEMS sets the number of problems for each operator, and HEURCACHE_TEST_SEED the
seed. A failure names the seed and the problem's number.
"""

from .suite import check_operator

__all__ = ["check_operator"]
