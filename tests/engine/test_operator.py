"""Operators as Python objects: binding, methods, pickling, threads and bad definitions."""

import inspect
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import heurcache as hc
from support import Doubler, python, ramp

X = ramp(8)


@hc.operator
def scale(x, k=1, *, offset=0):
    """Scale an array."""
    return x * k + offset


def test_an_operator_keeps_its_name_docstring_and_signature():
    assert (scale.__name__, scale.__doc__) == ("scale", "Scale an array.")
    assert scale.name == f"{__name__}.scale"
    assert str(inspect.signature(scale)) == "(x, k=1, *, offset=0)"


def test_operators_pickle_by_reference():
    assert pickle.loads(pickle.dumps(scale)) is scale
    assert pickle.loads(pickle.dumps(scale.using("reference"))) is scale.using("reference")


def test_every_spelling_of_a_call_is_one_problem():
    built = {"".join(["off", "set"]): 0}
    for result in (scale(X), scale(X, 1), scale(X, k=1), scale(k=1, x=X), scale(X, **built)):
        np.testing.assert_array_equal(result, X)
    assert scale.cache_info() == (4, 1, 0, 1)
    scale.cache_clear()
    assert scale.cache_info() == (0, 0, 0, 0)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((), {}, "'x'"),
        ((X, 1, 2), {}, "too many"),
        ((X,), {"x": X}, "multiple"),
        ((X,), {"j": 1}, "'j'"),
    ],
)
def test_a_call_that_does_not_bind_names_the_operator(args, kwargs, message):
    with pytest.raises(hc.Error, match=f"scale.*{message}") as caught:
        scale(*args, **kwargs)
    assert isinstance(caught.value, TypeError)


def test_an_algorithm_may_spell_the_signature_its_own_way():
    op = hc.operator(name="spelt")(lambda x, k=3, *, j=4: (x, k, j))
    op.algorithm(name="renamed")(lambda a, b, j: (a, b, j))
    op.algorithm(name="keywords")(lambda x, *, j, k: (x, k, j))
    op.algorithm(name="starred")(lambda *args, **kwargs: (*args, kwargs["j"]))
    op.algorithm(name="shorter")(lambda x: (x, 3, 4))
    assert {op.using(name)(2) for name in op.algorithms(2)} == {(2, 3, 4)}


def test_variadic_operators_take_thousands_of_arguments():
    op = hc.operator(name="variadic")(
        lambda a, /, *rest, **named: a + sum(rest) + named.get("a", 0)
    )
    assert op(1, *range(10000)) == op(1, *range(10000)) == 49995001
    assert (op(1, a=2, b=3), op(1, b=3, a=2)) == (3, 3)
    assert op.cache_info()[:2] == (2, 2)


def test_an_operator_works_as_a_method(clock):
    class Filter:
        def __init__(self, gain):
            self.gain, self.calls = gain, 0

        @hc.operator
        def apply(self, x):
            """Apply the gain."""
            self.calls += 1
            clock.spend(0.002)
            return x * self.gain

        @apply.algorithm
        def quick(self, x):
            self.calls += 1
            return self.gain * x

    three = Filter(3)
    assert three.apply.tune(X).chosen == "quick"
    np.testing.assert_array_equal(three.apply(X), X * 3)
    np.testing.assert_array_equal(Filter(5).apply.using("reference")(X), X * 5)
    assert three.calls == 1
    assert (three.apply.__name__, three.apply.__doc__) == ("apply", "Apply the gain.")
    assert list(inspect.signature(three.apply).parameters) == ["x"]


@pytest.mark.parametrize("mode", ["auto", "tune", "heuristic"])
def test_a_hit_runs_no_python_code_but_the_algorithm(clock, mode):
    hc.configure(mode=mode)
    double = Doubler(clock)
    double.op.algorithm(name="native", priority=1)(lambda x: x + x)
    double.op.tune(X)
    double.op(X)
    frames = []
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code.co_name))
    try:
        for _ in range(100):
            double.op(X)
    finally:
        sys.setprofile(None)
    assert frames == ["<lambda>"] * 100


def test_eight_threads_share_one_tuning_and_block_no_other_problem():
    hc.configure(mode="tune")
    inner = hc.operator(name="inner")(lambda x: x * 2)
    outer = hc.operator(name="outer")(lambda x: x * 2)
    in_trial, other_done = threading.Event(), threading.Event()

    @outer.algorithm
    def nested(x):
        if x.size == X.size:
            in_trial.set()
            assert other_done.wait(20)
        return inner(x)

    with ThreadPoolExecutor(8) as pool:
        results = [pool.submit(outer, X) for _ in range(8)]
        assert in_trial.wait(20)
        outer(ramp(3))
        other_done.set()
        for result in results:
            np.testing.assert_array_equal(result.result(), X * 2)
    assert outer.cache_info().tunings == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mutates": ["z"]}, r"mutates is \['z'\].*'x'"),
        ({"key": {"z": None}}, "key is"),
        ({"key": {"x": 3}}, "key is"),
        ({"rtol": -1}, "rtol is -1"),
        ({"name": "matmul"}, "built-in"),
        ({"tolerance": 1}, "no option 'tolerance'"),
    ],
)
def test_a_bad_operator_option_is_named(options, message):
    with pytest.raises(hc.Error, match=message):
        hc.operator(**options)(lambda x: x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "a/b"}, "name is 'a/b'"),
        ({"name": "reference"}, "not built in"),
        ({"space": {"tile": []}}, "non-empty"),
        ({"space": {"width": [1]}}, "space is 'width'"),
        ({"backend": "gpu"}, "backend is 'gpu'.*'cuda'"),
        ({"when": lambda x, y: True}, "when.*'y'"),
        ({"workspace": -1}, "workspace is -1"),
    ],
)
def test_a_bad_algorithm_option_is_named(options, message):
    op = hc.operator(name="strict")(lambda x: x)
    with pytest.raises(hc.Error, match=message):
        op.algorithm(**options)(lambda x, tile=1: x)


def test_a_report_prints_as_a_table_and_as_escaped_html(clock):
    double = Doubler(clock, **{"<b>": 0.001})
    report = double.op.tune(X)
    assert "*  <b>        1 ms" in str(report)
    assert "&lt;b&gt;" in report._repr_html_()
    assert "<b>" not in report._repr_html_()


def test_calls_type_check_at_the_call_site(tmp_path):
    pytest.importorskip("mypy")
    program = tmp_path / "program.py"
    program.write_text(
        "import heurcache as hc\n"
        "@hc.operator(rtol=0.1)\n"
        "def f(x: int) -> str: return ''\n"
        "class C:\n"
        "    @hc.operator\n"
        "    def m(self, x: int) -> str: return ''\n"
        "good: str = f(1) + f.using('reference')(1) + C().m(1)\n"
        "f('one')\n"
        "C().m('one')\n"
    )
    check = "import sys; from mypy import api; print(api.run(sys.argv[1:])[0])"
    output = python(
        check, "--config-file=", "--follow-imports=silent", f"--cache-dir={tmp_path}", program
    )
    assert [line.split(":")[1] for line in output.splitlines() if ": error" in line] == ["8", "9"]
