"""The page: a part for each kind of machine, and in it a section for each operator."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import resources

from ... import __version__
from ...model.report import format_bytes, format_seconds
from ...offline.problems import built_in
from ...store import Outcome
from ...tuning.search import TOO_SLOW
from ..common import counted
from . import learnt, maps
from .gains import Gain, Group, Machine
from .markup import Content, Html, table, tag

_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy"'
    """ content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">"""
    '<link rel="icon" href="data:,"><title>heurcache report</title>'
)
_OPEN_PROBLEMS = 3
_MAX_BARS = 16
_MAX_REASONS = 40

# Bars end here, in times the winner's, so that one slow reference does not flatten the rest.
_LONGEST_BAR = 10


def render(machines: Sequence[Machine], source: str, workload: str | None, limit: int) -> str:
    style = Html(resources.files(__package__).joinpath("style.css").read_text(encoding="utf-8"))
    lead = (
        f"From {source}{f', with the calls of {workload}' if workload else ''}. A saving is"
        " measured against the untuned choice: the reference of your own operators, and the"
        " lowest estimate among the algorithms of a built-in one."
    )
    parts = [_machine(machine, f"m{place}", limit) for place, machine in enumerate(machines)]
    links = (tag("li", tag("a", _name(m), href=f"#m{i}")) for i, m in enumerate(machines))
    body = tag(
        "body",
        tag("h1", "heurcache report"),
        tag("p", lead, class_="lead"),
        tag("nav", tag("ul", links)) if len(machines) > 1 else None,
        parts
        or tag("p", "Nothing has been measured yet. Run ", tag("code", "heurcache tune"), "."),
        tag("footer", f"heurcache {__version__}"),
    )
    page = tag("html", tag("head", _HEAD, tag("style", style)), body, lang="en")
    return f"<!doctype html>{page}\n"


def _name(machine: Machine) -> str:
    identity = machine.identity
    name = str(identity.get("gpu") or identity.get("device") or identity.get("cpu") or "Machine")
    details = [identity.get("isa"), "threads" in identity and f"threads: {identity['threads']}"]
    return ", ".join([name, *(str(detail) for detail in details if detail)])


def _machine(machine: Machine, anchor: str, limit: int) -> Html:
    operators = [(f"{anchor}-{place}", each) for place, each in enumerate(machine.operators)]
    rows = [(tag("a", each.name, href=f"#{at}"), *_totals(each).values()) for at, each in operators]
    totals = _totals(machine)
    tiles = (tag("div", tag("dt", name), tag("dd", value)) for name, value in totals.items())
    identity = " · ".join(f"{key}: {value}" for key, value in machine.identity.items())
    ranked = tag("dl", tiles, class_="tiles"), table(("Operator", *totals), rows, "totals")
    return tag(
        "article",
        tag("h2", _name(machine)),
        tag("p", identity, class_="lead"),
        ranked if machine.gains else None,
        (_operator(each, at, limit) for at, each in operators),
        id=anchor,
    )


def _totals(group: Group) -> dict[str, str]:
    totals = {
        "Problems": f"{len(group.gains):,}",
        "Made faster": f"{group.improved:,}",
        "Time tuning": _time(group.spent),
    }
    if group.saved is None:
        return totals | {"Calls of each to break even": _calls(group.break_even)}
    return totals | {"Time saved": _time(group.saved)}


def _operator(operator: Group, anchor: str, limit: int) -> Html:
    definition = built_in(operator.name)
    note = definition.report_note if definition else None
    return tag(
        "section",
        tag("h3", operator.name),
        tag("p", note, class_="lead") if note else None,
        _learnt(operator),
        _ranked(operator) if operator.gains else None,
        tag("h4", "Rejections"),
        _rejections(operator),
        _problems(operator.gains, limit) if operator.gains else None,
        id=anchor,
    )


def _learnt(operator: Group) -> Content:
    samples = [gain.record for gain in operator.measured if gain.record.sampled]
    if not samples:
        return None
    spent = _time(sum(record.spent for record in samples))
    return (
        tag("h4", "What real calls have taught it"),
        tag("p", f"The store keeps {counted(len(samples), 'sample')}, which cost {spent}."),
        tag("div", learnt.figures(operator.measured), class_="planes"),
    )


def _ranked(operator: Group) -> Content:
    winners = maps.Winners(operator.gains)
    return (
        tag("h4", "Time spent and saved"),
        _balance(operator),
        tag("h4", "Which algorithm wins at which size"),
        maps.lanes(winners),
        maps.planes(winners),
    )


def _problems(gains: Sequence[Gain], limit: int) -> Content:
    hidden = len(gains[limit:])
    return (
        tag("h4", "Candidates for each problem"),
        (_problem(gain, place < _OPEN_PROBLEMS) for place, gain in enumerate(gains[:limit])),
        tag("p", f"Not shown: {counted(hidden, 'problem')}; raise --limit.") if hidden else None,
    )


def _balance(group: Group) -> Content:
    spent, saved, calls = group.spent, group.saved, group.break_even
    if saved is None:
        label, saved = "saved by 1,000 calls of each", sum(g.saved_per_call for g in group.gains)
        saved *= 1000
        verdict = f"Tuning breaks even after {_calls(calls)} calls of each problem."
    else:
        label = f"saved over {sum(gain.calls or 0 for gain in group.gains):,} calls"
        runs = spent / saved if saved > 0 else math.inf
        verdict = f"Tuning breaks even after {runs:,.{int(runs < 10)}f} runs of the workload."
        verdict = "One run of the workload repays the tuning." if runs <= 1 else verdict
        if not any(gain.calls for gain in group.gains):
            verdict = "The workload calls none of these directly; other operators may use them."
    if not group.improved:
        verdict = "Tuning found nothing faster than the untuned choice."
    elif saved <= 0 and any(gain.calls for gain in group.gains):
        verdict = "Tuning found nothing faster for the problems that the workload calls."
    longest = max(spent, saved)
    bars = _bar("spent tuning", spent, longest, ""), _bar(label, saved, longest, "chosen")
    return tag("div", bars, class_="bars balance"), tag("p", verdict)


def _problem(gain: Gain, opened: bool) -> Html:
    winner, untuned = gain.winner, gain.untuned
    headline = f"{winner.name}, {_time(winner.seconds or 0)}" if winner else "nothing passed"
    facts = [f"Tuned in {_time(gain.record.spent)}."]
    if winner and untuned and winner.seconds and gain.saved_per_call > 0:
        headline += f", {(untuned.seconds or 0) / winner.seconds:.3g}× as fast"
        facts.append(f"Saves {_time(gain.saved_per_call)} a call over {untuned.name},")
        facts.append(f"so {_calls(gain.break_even)} calls break even.")
    if gain.calls:
        facts.append(f"The workload's {gain.calls:,} calls save {_time(gain.saved)}.")
    return tag(
        "details",
        tag("summary", tag("code", gain.title), tag("span", headline)),
        tag("div", _candidates(gain), class_="bars"),
        _reasons(gain),
        tag("p", " ".join(facts)),
        open="" if opened else None,
    )


def _candidates(gain: Gain) -> Iterator[Content]:
    shown = [o for i, o in enumerate(gain.timed) if i < _MAX_BARS or o is gain.untuned]
    times = [outcome.seconds or 0 for outcome in shown]
    longest = min(max(times), _LONGEST_BAR * times[0] or math.inf) if times else 0
    for outcome, seconds in zip(shown, times, strict=True):
        notes = [
            "chosen" * (outcome is gain.winner),
            "untuned choice" * (outcome is gain.untuned),
            f"{format_bytes(outcome.workspace)} workspace" * (outcome.workspace > 0),
            "not reproducible" * (not outcome.reproducible),
            outcome.reason or "",
        ]
        kind = "chosen" if outcome is gain.winner else ""
        yield _bar(outcome.name, seconds, longest, kind, ", ".join(filter(None, notes)))
    if slower := len(gain.timed) - len(shown):
        yield tag("div", f"and {slower:,} slower")


def _bar(label: str, seconds: float, longest: float, kind: str, note: str = "") -> Content:
    share = min(max(seconds / longest, 0), 1) if 0 < longest < math.inf else 0
    classes = f"bar {kind} {'cut' * (seconds > longest)}".strip()
    return (
        tag("div", label, class_="name"),
        tag("div", tag("div", class_=classes, style=f"width:{100 * share:.2f}%")),
        tag("div", _time(seconds), class_="time"),
        tag("small", note),
    )


def _reasons(gain: Gain) -> Content:
    """List what was not timed. The points of a large space mostly share one reason."""
    groups: dict[tuple[str, str], list[Outcome]] = {}
    for outcome in gain.record.outcomes:
        if outcome.status != "timed":
            groups.setdefault(_cause(outcome), []).append(outcome)
    items = [
        tag("li", tag("b", first.name, f" and {len(rest):,} more" if rest else None), f": {reason}")
        for first, *rest in groups.values()
        for reason in [first.reason or first.status]
    ]
    return tag("ul", items[:_MAX_REASONS], class_="reasons") if items else None


def _rejections(operator: Group) -> Content:
    problems: Counter[tuple[str, str]] = Counter()
    examples: dict[tuple[str, str], Outcome] = {}
    for gain in operator.measured:
        causes = {_cause(o): o for o in gain.record.outcomes if _is_rejected(o)}
        problems.update(causes.keys())
        examples = causes | examples if causes.keys() - examples.keys() else examples
    if not problems:
        return tag("p", "No candidate was rejected.")
    ranked = sorted(problems, key=lambda c: (examples[c].status != "failed", -problems[c], c))
    rows = [
        (
            tag("b", cause[0], class_=examples[cause].status),
            f"{problems[cause]:,}",
            examples[cause].reason or examples[cause].status,
        )
        for cause in ranked[:_MAX_REASONS]
    ]
    more = len(ranked) - len(rows)
    return (
        table(("Algorithm", "Problems", "Reason, in one of them"), rows, "rejections"),
        tag("p", f"Not shown: {counted(more, 'rarer reason')}.") if more else None,
    )


def _is_rejected(outcome: Outcome) -> bool:
    return outcome.status != "timed" or TOO_SLOW in (outcome.reason or "")


def _cause(outcome: Outcome) -> tuple[str, str]:
    """Return the algorithm, and the reason without its figures."""
    reason = re.sub(r"\(\d[\d, ]*\)|-?\d[\d.]*(e[-+]?\d+)?", "#", outcome.reason or outcome.status)
    return outcome.name.partition("[")[0], reason


def _time(seconds: float) -> str:
    if seconds < 0:
        return f"−{_time(-seconds)}"
    for unit, size in (("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return format_seconds(seconds).replace("us", "µs") if seconds else "0 s"


def _calls(count: float) -> str:
    return f"{count:,}" if count < math.inf else "never"
