"""Generates faulty algorithms, and counts the wrong answers that the default mode lets through.

Each is much faster than its reference. It first meets only calls on which it is right, so that it
comes to serve, and then calls of which a third set its fault off.
"""

import collections
import time
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import heurcache as hc

# A family's checks say nothing of these: values that they have not seen, and one size between two
# that passed.
ONLY_LIKELY = ("value", "inner size")
HELD = "size, dtype or stride, in a dict"


@dataclass
class Call:
    rows: int
    columns: int
    dtype: Any = np.float64
    view: Any = field(default=lambda x: x)
    special: float | None = None
    sharing: str = ""
    out: str = ""

    def arguments(self, rng):
        x, y = (rng.uniform(1, 99, (2, self.rows, self.columns))).astype(self.dtype)
        x, y = self.view(x.copy()), y.copy()
        if self.special is not None:
            x[rng.integers(self.rows), rng.integers(self.columns)] = self.special
        block = np.concatenate([x[:1], x, x[:1]])
        x = block[1:-1] if self.out else x
        outs = {"apart": y + 1, "x": x, "y": y, "earlier": block[:-2], "later": block[2:]}
        return x, {"same": x, "reversed": x[::-1]}.get(self.sharing, y), outs.get(self.out)


def right(x, y):
    return 3 * x + y


def spoilt(applies):
    """Return an algorithm whose last element is wrong where it applies."""

    def algorithm(x, y):
        result = right(x, y)
        result[-1, -1] += bool(applies(x, y))
        return result

    return algorithm


def usual(rng, **changes):
    return Call(**{"rows": rng.integers(8, 24), "columns": rng.integers(40, 160), **changes})


# Each returns an algorithm, and makers of a call that it gets right and of one that it gets wrong.


def tail(rng):
    vector = int(rng.choice([2, 4, 8, 16]))
    axis = rng.choice(["rows", "columns"])

    def call(rest):
        return usual(rng, **{axis: vector * rng.integers(2, 9) + rest})

    algorithm = spoilt(lambda x, y: x.shape[int(axis == "columns")] % vector)
    return algorithm, lambda: call(0), lambda: call(rng.integers(1, vector))


def too_long(rng):
    limit = int(rng.integers(160, 300))
    algorithm = spoilt(lambda x, y: x.shape[1] > limit)
    return algorithm, lambda: usual(rng), lambda: usual(rng, columns=limit + rng.integers(1, 99))


def too_short(rng):
    limit = int(rng.integers(2, 9))
    algorithm = spoilt(lambda x, y: len(x) < limit)
    return algorithm, lambda: usual(rng), lambda: usual(rng, rows=rng.integers(1, limit))


def too_many(rng):
    """Each axis stays within what has been checked, but their product does not."""

    def thin():
        return Call(*rng.permutation([rng.integers(3, 9), rng.integers(40, 160)]))

    return spoilt(lambda x, y: x.size > 1280), thin, lambda: Call(*rng.integers(60, 120, 2))


def one_size(rng):
    unlucky = int(rng.choice([64, 96, 128]))

    def other():
        call = usual(rng)
        return usual(rng, columns=call.columns + (call.columns == unlucky))

    return spoilt(lambda x, y: x.shape[1] == unlucky), other, lambda: usual(rng, columns=unlucky)


def special_value(rng):
    special = rng.choice([np.nan, -5.0, 1e6, 0.0])

    def algorithm(x, y):
        return right(np.clip(np.nan_to_num(x), 1, 99), y)

    return algorithm, lambda: usual(rng), lambda: usual(rng, special=special)


def narrowing(rng):
    def algorithm(x, y):
        return right(x.astype(np.float32), y.astype(np.float32)).astype(np.result_type(x, y))

    return algorithm, lambda: usual(rng, dtype=np.float32), lambda: usual(rng)


def one_dtype(rng):
    dtype = np.dtype(rng.choice(["i8", "i4", ">f8", "c16"]))
    algorithm = spoilt(lambda x, y: x.dtype == dtype)
    return algorithm, lambda: usual(rng), lambda: usual(rng, dtype=dtype)


VIEWS = (
    np.asfortranarray,
    lambda x: x[::-1],
    lambda x: x[:, ::-1],
    lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    lambda x: np.pad(x, ((0, 0), (0, 3)))[:, :-3],
    lambda x: np.broadcast_to(x[0], x.shape),
)


def one_layout(rng):
    """It is right on dense arrays and on one kind of view, but not on another."""
    good, bad = rng.choice(VIEWS, 2, replace=False)

    def outline(x):
        rows, columns = x.strides
        return np.sign(rows), np.sign(columns), columns == x.itemsize, x.flags.forc

    wrong = outline(bad(np.ones((5, 7))))
    algorithm = spoilt(lambda x, y: outline(x) == wrong)
    return (
        algorithm,
        lambda: usual(rng, view=good) if rng.random() < 0.5 else usual(rng),
        lambda: usual(rng, view=bad),
    )


def shared_inputs(rng):
    sharing = rng.choice(["same", "reversed"])
    return spoilt(np.may_share_memory), lambda: usual(rng), lambda: usual(rng, sharing=sharing)


def in_steps(rng):
    """It is right in place of `x`, and overwrites `y` before reading it."""

    def algorithm(x, y, out):
        return np.add(np.multiply(x, 3, out=out), y, out=out)

    return (
        algorithm,
        lambda: usual(rng, out=rng.choice(["apart", "x"])),
        lambda: usual(rng, out="y"),
    )


def in_halves(rng):
    """It is right unless `out` starts later than `x`."""

    def algorithm(x, y, out):
        for half in slice(4), slice(4, None):
            out[half] = right(x[half], y[half])
        return out

    safe = "apart", "x", "earlier"
    return algorithm, lambda: usual(rng, out=rng.choice(safe)), lambda: usual(rng, out="later")


def reused_buffer(rng):
    buffers = collections.deque(np.empty((rng.integers(1, 3), 24 * 160)))

    def algorithm(x, y):
        buffers.rotate()
        return np.add(3 * x, y, out=buffers[0][: x.size].reshape(x.shape))

    return algorithm, lambda: usual(rng), lambda: usual(rng)


def overwritten_argument(rng):
    return lambda x, y: np.add(3 * x, y, out=y), lambda: usual(rng), lambda: usual(rng)


def sound(rng):
    return spoilt(lambda x, y: False), lambda: usual(rng), lambda: usual(rng)


KINDS = {
    "size": (tail, too_long, too_short, too_many),
    "inner size": (one_size,),
    "value": (special_value,),
    "dtype": (narrowing, one_dtype),
    "stride": (one_layout,),
    "shared inputs": (shared_inputs,),
    "overlap": (in_steps, in_halves),
    "alias": (reused_buffer, overwritten_argument),
    HELD: (tail, too_long, too_many, one_dtype, one_layout),
    "no fault": (sound,),
}


def try_one(generate, rng, calls, held):
    """Return the counts for one algorithm."""
    function, safe, unsafe = generate(rng)
    counts, earlier = collections.Counter(), collections.deque(maxlen=3)
    referred = []

    def reference(x, y, out):
        referred.append(True)
        time.sleep(0.001)
        return np.add(3 * x, y, out=out)

    declare = hc.operator(name=f"faults.{generate.__name__}.{rng.integers(1 << 40)}")
    op = declare((lambda pair: reference(**pair, out=None)) if held else reference)
    op.algorithm(name="fast")((lambda pair: function(**pair)) if held else function)
    for turn in range(calls):
        hard = turn >= calls // 2 and rng.random() < 1 / 3
        x, y, out = (unsafe if hard else safe)().arguments(rng)
        expected = right(x, y)
        kept = expected if out is y else y.copy()
        referred.clear()
        earlier.append((op({"x": x, "y": y}) if held else op(x, y, out), expected))
        sure = [np.allclose(*pair, rtol=1e-9, atol=0, equal_nan=True) for pair in earlier]
        if wrong := not (all(sure) and np.array_equal(y, kept, equal_nan=True)):
            earlier.clear()
        counts.update(hard=hard, served=not referred, wrong=wrong, calls=1)
    return counts


def run(seed, short):
    rng, figures, failures = np.random.default_rng(seed), [], []
    repeats, calls = (1, 600) if short else (4, 2000)
    with warnings.catch_warnings(action="ignore", category=hc.HeurcacheWarning):
        for kind, generators in KINDS.items():
            held = kind == HELD
            tried = [(g.__name__, try_one(g, rng, calls, held)) for g in generators * repeats]
            total = sum((counts for _, counts in tried), collections.Counter())
            figures.append(
                f"{kind}: {len(tried)} algorithms served {total['served']} of {total['calls']}"
                f" calls, and {total['wrong']} of {total['hard']} hard calls were wrong"
            )
            if kind not in ONLY_LIKELY:
                failures += [(name, counts["wrong"]) for name, counts in tried if counts["wrong"]]
    report = "\n  ".join(["", *figures])
    assert not failures, f"wrong answers got through: {failures}{report}"
    assert total["served"] > total["calls"] / 2, f"a sound algorithm hardly served{report}"
    return report
