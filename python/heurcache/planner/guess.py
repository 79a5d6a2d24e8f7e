"""Which candidates may serve a problem that has no ranking of its own, and in what order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from .. import _core
from ..model.algorithm import Algorithm, Candidate, Definition, Task
from ..store.base import failure_name
from ..tuning import space
from ..tuning.sizemap import SizeMap
from . import constraints
from .constraints import current_outcomes, stamp
from .state import family_of, rankings_of, state_of


def guesses(task: Task, algorithms: Sequence[Algorithm]) -> Iterator[tuple[Candidate, str]]:
    """Yield candidates, best first, with their origins."""
    definition: Definition = task.problem.owner
    suggested = suggestion(task, algorithms)
    if suggested and (has_failed(task, suggested) or is_withdrawn(task, suggested)):
        suggested = None
    if definition.needs_arguments and _learns(task):
        yield from _by_size_map(task, algorithms, suggested)
    else:
        estimates = {
            candidate: estimate
            for candidate, estimate in constraints.by_heuristic(task, algorithms).items()
            if candidate is suggested or _may_serve(task, candidate)
        }
        predicted = _predicted(task, {c: e for c, e in estimates.items() if not c.algorithm.naive})
        if suggested and suggested not in predicted:  # No measurement speaks against it.
            yield suggested, "heuristic"
        yield from ((candidate, "predicted") for candidate in predicted)
        yield from ((candidate, "heuristic") for candidate in estimates)
    # The reference defines what is right, whatever has been recorded against it.
    yield from (
        (a.candidates[0], "heuristic") for a in algorithms if a.name == definition.reference
    )


def suggestion(task: Task, algorithms: Sequence[Algorithm]) -> Candidate | None:
    """Return what the author's own rule picks. An algorithm's name means its first candidate."""
    name = task.problem.owner.suggest(task)
    named = (c for a in algorithms for c in a.candidates if name in (a.name, c.name))
    return None if name is None else next(named, None)


def has_failed_here(task: Task, candidate: Candidate) -> bool:
    """Return whether this process has seen the candidate fail a check in the task's family."""
    failed = state_of(task.problem.owner).failed
    return bool(failed) and (candidate, task.problem.owner.features(task)[0]) in failed


def has_failed(task: Task, candidate: Candidate) -> bool:
    """Return whether the candidate has failed a check in the task's family, in any process."""
    definition: Definition = task.problem.owner
    verdicts = rankings_of(task).verdicts()
    if has_failed_here(task, candidate):
        return True
    if all(verdicts.values()):
        return False
    families = definition.features(task)[0], definition.former_features(task)[0]
    names = candidate.name, *(failure_name(candidate.name, family) for family in families)
    return any(verdicts.get((name, stamp(task, candidate))) is False for name in names)


def is_withdrawn(task: Task, candidate: Candidate) -> bool:
    """A user's algorithm that has failed serves nothing of that family, even where it passed."""
    algorithm = candidate.algorithm
    return not algorithm.builtin and (
        has_failed(task, candidate) or bool(algorithm.disqualified(candidate.config))
    )


def is_covered(task: Task, candidate: Candidate) -> bool:
    """Return whether the candidate's passed checks vouch for the task's sizes."""
    if candidate.algorithm.builtin:
        return True
    who = candidate.name, stamp(task, candidate)
    if not _learns(task):  # Nothing could widen the coverage, so any pass will do.
        return rankings_of(task).verdicts().get(who, False)
    family, sizes = family_of(task)
    if here := candidate.algorithm.coverage_here(task, candidate.config):
        return here.covers(sizes)
    return who in family.map.evidence and family.map.of(who).coverage.covers(sizes)


def searches_used_up(task: Task) -> bool:
    limit = task.settings.max_searches
    return limit is not None and state_of(task.problem.owner).searches >= limit


def contenders(
    task: Task, algorithms: Sequence[Algorithm], sizes: SizeMap, suggested: Candidate | None
) -> list[Candidate]:
    """Return the candidates that a family is learnt over, the reference first.

    Of a large space, those are the points that have won somewhere, and then a scattered few.
    """
    reference = task.problem.owner.reference
    usable = [
        algorithm
        for algorithm in sorted(algorithms, key=lambda algorithm: algorithm.name != reference)
        if not (algorithm.naive or constraints.lacking(algorithm, task.settings))
    ]
    found = [algorithm.candidates[0] for algorithm in usable[:1]] + [suggested] * bool(suggested)
    room = max((_core.MOST_OPTIONS - 2) // max(len(usable) - 1, 1), 1)
    for algorithm in usable[1:]:
        points = list(algorithm.candidates)
        if len(points) > room:
            records = sizes.records.copy().values()
            wins = Counter(r.outcomes[0].name for r in records if r.outcomes and not r.sampled)
            points = [c for c in points if c.name in wins] + space.scattered(points)
        found += islice(dict.fromkeys(points), room)
    kept = (c for c in dict.fromkeys(found) if c and not is_withdrawn(task, c))
    return list(islice(kept, _core.MOST_OPTIONS))


def _learns(task: Task) -> bool:
    return task.settings.mode in ("auto", "tune")


def _may_serve(task: Task, candidate: Candidate) -> bool:
    return is_covered(task, candidate) and not has_failed(task, candidate)


def _by_size_map(
    task: Task, algorithms: Sequence[Algorithm], suggested: Candidate | None
) -> Iterator[tuple[Candidate, str]]:
    """Choose as the family's route does."""
    family, sizes = family_of(task)
    candidates = contenders(task, algorithms, family.map, suggested)
    evidence = {c: family.map.of((c.name, stamp(task, c))) for c in candidates}
    here = {c: c.algorithm.coverage_here(task, c.config) for c in candidates}
    options = tuple(
        _core.Option(c, evidence[c], c.algorithm.builtin, coverage=here[c]) for c in here
    )
    ruled = candidates.index(suggested) if suggested in candidates else -1
    for candidate in _core.rank_options(options, sizes, ruled):
        yield candidate, "predicted" if evidence[candidate].curve.count else "heuristic"


def _predicted(task: Task, estimates: dict[Candidate, float | None]) -> list[Candidate]:
    """Order those candidates that nearby records have timed."""
    definition: Definition = task.problem.owner
    rankings = rankings_of(task)
    if not any(rankings.verdicts().values()):
        return []
    family, sizes = definition.features(task)
    if (model := rankings.model(family, sizes, definition.options(task))) is None:
        family, sizes = definition.former_features(task)
        if (model := rankings.model(family, sizes)) is None:
            return []
    if searches_used_up(task):
        algorithms = list({candidate.algorithm: None for candidate in estimates})
        return [
            candidate
            for record in [record for record in model.nearest(sizes) if not record.sampled][:3]
            for candidate, outcome in current_outcomes(task, record, algorithms).items()
            if outcome.passed and candidate in estimates
        ]
    predict = model.predictor(sizes)
    seconds = {
        candidate: time
        for candidate, estimate in estimates.items()
        if (time := predict(candidate.name, stamp(task, candidate), estimate))
    }
    return sorted(seconds, key=seconds.__getitem__)
