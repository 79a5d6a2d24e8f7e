"""The order in which to try the points of a large parameter space, and when to stop."""

import random
from collections.abc import Callable, Iterator, Sequence

from ..model.algorithm import Candidate

# A space up to this size is tried whole.
SMALL = 32


def explore(
    candidates: Sequence[Candidate], seconds: Callable[[Candidate], float]
) -> Iterator[Candidate]:
    """Yield one algorithm's candidates to try. `seconds` gives the time of each already yielded.

    A large space gets a scattered sample. Then, from each of the two best points so far, every
    parameter is varied on its own, until that shows nothing new.
    """
    if len(candidates) <= SMALL:
        yield from candidates
        return
    order, count = scattered(candidates), 1 + min(max(16, len(candidates) // 8), 64)
    tried, rest = order[:count], order[count:]
    yield from tried
    while rest:
        leaders = sorted(tried, key=seconds)[:2]
        lines = ([other for other in rest if _one_apart(leader, other)] for leader in leaders)
        # If no point works so far there is nothing to follow, so go on at random.
        line = rest[:1] if seconds(leaders[0]) == float("inf") else next(filter(None, lines), [])
        if not line:
            return
        yield from line
        tried += line
        rest = [other for other in rest if other not in line]


def scattered(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return the first candidate, then the others in a fixed random order."""
    rest = list(candidates[1:])
    random.Random(0).shuffle(rest)
    return [candidates[0], *rest]


def _one_apart(a: Candidate, b: Candidate) -> bool:
    # A space's values need not be comparable, but its candidates share the same objects.
    return sum(value is not b.config[name] for name, value in a.config.items()) == 1
