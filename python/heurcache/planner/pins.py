"""Paths that name a whole tree of plans: `"a/b"`, or `"a/(b/c,d)"` for two sub-operators."""

from ..model.algorithm import Plan


def path_of(plan: Plan) -> str:
    below = [path_of(child) for child in plan.children]
    if len(below) > 1:
        return f"{plan.candidate.name}/({','.join(below)})"
    return "/".join([plan.candidate.name, *below])


def split(path: str) -> tuple[str, list[str]]:
    """Return the first name of a path, and the paths below it. An empty one pins nothing."""
    head, *rest = _split_outside_brackets(path, "/")
    tail = "/".join(rest).strip()
    if tail.startswith("(") and tail.endswith(")"):
        return head.strip(), [part.strip() for part in _split_outside_brackets(tail[1:-1], ",")]
    return head.strip(), [tail] if tail else []


def _split_outside_brackets(text: str, separator: str) -> list[str]:
    parts, depth = [""], 0
    for character in text:
        depth += (character in "[(") - (character in "])")
        if character == separator and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return parts
