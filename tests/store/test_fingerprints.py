"""A verdict belongs to the code that earned it, with all that it reads but its state."""

import collections
import contextvars
import enum
import sys
import textwrap

import pytest

import heurcache as hc
from heurcache.dispatch.functions import packages
from heurcache.dispatch.functions.version import version_of
from support import python, ramp

PRELUDE = "import collections, functools, dataclasses, itertools, threading, numpy as np\n"


def defined(source, value):
    names = {"__name__": "program"}
    exec(PRELUDE + textwrap.dedent(source).replace("VALUE", value), names)
    return names["f"]


@pytest.mark.parametrize(
    "source",
    [
        "f = (lambda p: lambda x: x**p)(VALUE)",
        "f = (lambda p: lambda x: x**p[1][0])((0, (VALUE,)))",
        "f = (lambda p: lambda x: [v**p for v in x])(VALUE)",
        "w = np.zeros(300_000); w[123_456] = VALUE\nf = lambda x: x @ w",
        "f = lambda x, w=np.full(3, VALUE): x * w",
        "f = lambda x: helper(x)\ndef helper(x): return inner(x)\ndef inner(x): return x * VALUE",
        "C = {'p': VALUE, 'n': 0}\ndef f(x):\n C['n'] += 1\n return x ** C['p']",
        "C = {'a': [VALUE]}\nf = lambda x, k: C[k]",
        "C = {VALUE, 7}\nf = lambda x: x in C",
        "g = functools.partial(np.multiply, VALUE)\nf = lambda x: g(x)",
        "f = functools.partial(lambda x, w: x * w, w=np.array([VALUE]))",
        "g = functools.cache(lambda n: n * VALUE)\nf = lambda x: g(x)",
        "g = np.vectorize(lambda n: n * VALUE)\nf = lambda x: g(x)",
        "f = np.errstate(over='ignore' if VALUE > 1 else 'raise')(lambda x: x)",
        "g = np.sum if VALUE > 1 else np.max\nf = lambda x: g(x)",
        "P = VALUE\ndef set_p(p):\n global P\n P = p\nf = lambda x: x * P",
        """
        class Power:
            def __init__(self, p): self.p = p
            def set(self, p): self.p = p
            def __call__(self, x): return self.apply(x)
            def apply(self, x): return x**self.exponent
            exponent = property(lambda self: self.p)
        f = Power(VALUE)
        """,
        """
        @dataclasses.dataclass(slots=True)
        class Options:
            p: float
            def set(self, p): self.p = p
        both = [Options(VALUE)]
        f = lambda x: [x**o.p for o in both]
        """,
        """
        class Base:
            def apply(self, x): return x * self.p
        class Child(Base):
            p = VALUE
            def apply(self, x): return super().apply(x)
        f = Child().apply
        """,
        "class K:\n def go(self): return VALUE\nf = lambda x: K().go()",
        "import types\nC = types.SimpleNamespace(p=VALUE)\nf = lambda x: C.p",
        "f = (lambda p: lambda x: pow(x, p))(VALUE)",
        "P = VALUE\nf = lambda x: [x for _ in range(int(P))]",
        "def g(x): return x * VALUE\nf = lambda x: sorted(x, key=g)",
        "C = {'p': VALUE, 'n': 0}\ndef f(x):\n C['n'] += 1\n return x ** C.get('p', 1)",
        "class C: p = VALUE\nf = lambda x: getattr(C, 'p')",
        "class C: p2 = VALUE\nf = lambda x: getattr(C, 'p' + x)",
        "C = {'a': 1, 'ab': VALUE}\nf = lambda x: C.get('a' + x)",
        "C = {'a': 1, 'b': VALUE}\nf = lambda x, k='a': C[k]",
        "C, i = [1, VALUE], 0\ndef f(x):\n global i\n i += 1\n return C[i]",
        "W = [VALUE]\ndef g(w):\n w = list(w)\n w.append(0)\n return w\nf = lambda x: g(W)",
        "P = VALUE\ndef f(x):\n for i in x:\n  if i: return q\n  q = P",
        "g = np.ma.median if VALUE > 1 else np.median\nf = lambda x: g(x)",
        "f = functools.singledispatch(lambda x: x)\nf.register(int, lambda x: VALUE)",
        "import fractions\nC = fractions.Fraction(VALUE)\nf = lambda x: C",
        "from scipy import sparse\nM = sparse.eye(3, format='csr') * VALUE\nf = lambda x: M @ x",
        "import heurcache\nC = heurcache.Conv2d(np.full((1, 1, 3, 3), VALUE))\nf = lambda x: C(x)",
        "C = collections.defaultdict(lambda: VALUE)\nf = lambda x: C['k']",
        "g = np.vectorize(abs, otypes=[int if VALUE > 1 else float])\nf = lambda x: g(x)",
        "g = functools.cache(lambda: 1)\ng.p = VALUE\nf = lambda x: g() * g.p",
        "W = np.ones((2, 3), order='C' if VALUE > 1 else 'F')\nf = lambda x: W.ravel('K')",
        "W = np.ones(9)[:: int(VALUE)][:3]\nf = lambda x: W.ctypes.data",
        "import enum\nclass E(enum.Enum):\n A = 1\n def p(e): return VALUE\nf = lambda e=E.A: [e]",
        "from scipy.special import erf, gamma\ng = erf if VALUE > 1 else gamma\nf = lambda x: g(x)",
        "def g(): pass\ng.p = VALUE\nf = lambda x: [h.p for h in [g]]",
        """
        class Model:
            def __call__(self, x): return x
        models = [Model()]
        models[0].p = VALUE
        f = lambda x: [x**m.p for m in models]
        """,
        """
        class Power:
            def of(self, x, p): return x**p
            apply = functools.partialmethod(of, p=VALUE)
        f = lambda x: Power().apply(x)
        """,
    ],
)
def test_what_a_function_reads_counts(source):
    first, again, other = (version_of(defined(source, value)) for value in ("2.0", "2.0", "1.0"))
    assert first == again != other
    assert first.complete


@pytest.mark.parametrize(
    "source",
    [
        "log = []\ndef f(x):\n log.append(x)\n return len(log)",
        "runs = collections.Counter()\ndef f(x):\n runs['f'] += 1",
        "runs = collections.Counter()\ndef f(x):\n runs[x] += 1",
        "n = [0]\ndef f(x):\n n[0] += 1",
        "n = 0\ndef f(x):\n global n\n n += 1\n return n",
        "def make():\n n = 0\n def f(x):\n  nonlocal n\n  n += 1\n return f\nf = make()",
        "cache = {}\ndef f(x):\n if x not in cache:\n  cache[x] = x\n return cache[x]",
        "def f(x, cache={}):\n return cache.setdefault(x, x)",
        "log = collections.defaultdict(list)\ndef f(x):\n log[x].append(x)",
        "log = []\nnote = log.append\nf = lambda x: note(x)",
        "log = []\ndef note(x, into): into.append(x)\nf = lambda x: note(x, into=log)",
        "log = []\ndef f(x):\n mine = log\n mine.append(x)",
        "buffer = np.zeros(3)\nf = lambda x: np.add(x, 1, out=buffer).sum()",
        "buffer = np.zeros(3)\ndef f(x):\n buffer[:] = x\n return buffer.sum()",
        "buffer = np.zeros(3)\nf = lambda x: np.add(x, 1, out=buffer[:x]).sum()",
        "buffer = np.zeros(3)\ndef f(x):\n part = buffer[:x]\n return np.add(x, 1, out=part)",
        "memo = None\ndef f(x):\n global memo\n if memo is None: memo = {}\n memo[x] = x",
        "def f(x):\n if not hasattr(f, 'memo'): f.memo = {}\n return f.memo.setdefault(x, x)",
        "@functools.cache\ndef f(x):\n if not hasattr(f, 'memo'): f.memo = {}\n f.memo[x] = x",
        """
        import heurcache
        @heurcache.operator
        def f(x):
            if not hasattr(f, 'memo'): f.memo = {}
            f.memo[x] = x
        """,
        "n, t = 1, 0.5\ndef f(x):\n global n, t\n n, t = n + 1, t + x\n return n",
        "class C: n = 5\ndef f(x):\n C.n = C.n + 1\n return C.n",
        "def f(x):\n f.calls = getattr(f, 'calls', 0) + 1",
        "class C: n = 0\nf = lambda x: setattr(C, 'n', C.n + 1)",
        "runs = {}\ndef f(x, name='f'):\n runs[name] = runs.get(name, 0) + 1",
        "g = functools.cache(lambda n: n)\nf = lambda x: g(x)",
        "c, lock = itertools.count(), threading.Lock()\ndef f(x):\n with lock: next(c)",
        "from unittest import mock\nspy = mock.Mock()\nf = lambda x: spy(x)",
        """
        class Spy:
            def __init__(self): self.calls, self.seen = 0, []
            def __call__(self, x):
                self.calls += 1
                self.last = x
                self.seen.append(x)
        spy = Spy()
        f = lambda x: spy(x)
        """,
    ],
)
def test_state_does_not_count(source):
    f = defined(source, "")
    before = version_of(f)
    f(1), f(2)
    assert version_of(f) == before
    assert before.complete


@pytest.mark.parametrize(
    "source",
    [
        "C = {'p': VALUE}\ndef f(x):\n C[x] = x\n return x ** C['p']",
        "class C: w = VALUE\ndef f(x):\n C.w = np.asarray(C.w)\n return x * C.w",
        "w = VALUE\ndef f(x):\n global w\n w = float(w)\n return x * w",
        "def make(p):\n def f(x):\n  nonlocal p\n  p = p or 2\n return f\nf = make(VALUE)",
        "C = {'p': VALUE}\nf = lambda x: x ** C.setdefault('p', 2)",
        "padded = np.full(3, VALUE)\ndef f(x):\n padded[1:-1] = x\n return padded.sum()",
        "P = None\ndef f(x):\n global P\n if P is None: P = VALUE\n return x * P",
        "class C: fast = False\ndef f(x):\n C.fast = C.fast or x > 9\n return C.fast",
        "C = {}\nf = lambda x: x ** C.setdefault('p', 2)",
        "C = {}\ndef f(x):\n if 'p' not in C: C['p'] = 2\n return x ** C['p']",
        "def f(x):\n vars(f).setdefault('memo', {})[x] = x",
        "class K:\n def go(self, x): self.__dict__['last'] = x\nf = K().go",
        "f = np.errstate(all='call', call=lambda *_: None)(lambda x: x)",
        "import io\nP = io.BytesIO(b'VALUE')\nf = lambda x: P.getvalue()",
        "P = itertools.cycle([VALUE])\nf = lambda x: next(P)",
        "g = np.frompyfunc(lambda x: VALUE, 1, 1)\nf = lambda x: g(x)",
        "import heurcache\ng = heurcache.operator(lambda x: x)\nf = lambda x: g.using('reference')",
        "C = None\ndef f(x):\n global C\n C = C or {}\n return C.get('p', 2)",
        "C = threading.local()\nC.p = VALUE\nf = lambda x: x * C.p",
        "import sys\nf = lambda x: sys.modules.get('settings')",
        "P = VALUE\nf = lambda x: x * globals()['P']",
        "import contextvars\nP = contextvars.ContextVar('p', default=VALUE)\nf = lambda x: P.get()",
    ],
)
def test_a_value_that_the_hash_may_miss_leaves_it_steady_but_incomplete(source):
    f = defined(source, "2.0")
    before = version_of(f)
    f(1)
    assert (version_of(f), before.complete) == (before, False)


@pytest.mark.parametrize(
    "use", ["import own\nf = lambda x: own.g(x)", "def f(x):\n from own import g"]
)
def test_the_authors_modules_count_by_their_code_and_others_by_version(tmp_path, monkeypatch, use):
    def version(folder, factor, release):
        folder = tmp_path / f"{factor}-{release}" / folder
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "own.py").write_text(f"K = {factor}\ng = lambda x: x * K\n")
        (folder / "dep.py").write_text(f"__version__ = '{release}'\ng = lambda x: {factor}\n")
        monkeypatch.syspath_prepend(folder)
        own = folder.name == "src"
        try:
            return version_of(defined(use if own else "import dep\nf = lambda x: dep.g(x)", ""))
        finally:
            sys.modules.pop("own" if own else "dep")

    assert version("src", 1, "1") == version("src", 1, "2") != version("src", 2, "1")
    installed = "site-packages"
    assert version(installed, 1, "1") == version(installed, 2, "1") != version(installed, 1, "2")


def test_an_attribute_that_is_put_on_a_function_in_passing_leaves_the_version_steady():
    f = defined("def g(): pass\ndef f(x):\n for h in [g]: h.memo = {x: x}", "")
    before = version_of(f)
    f(1)
    assert version_of(f) == before


DECORATORS = """
import functools

def scaled(by, **options):
    return lambda body: functools.wraps(body)(lambda x: body(x) * by * options.get("again", 1))

class Compiled:
    def __init__(self, body, by):
        functools.update_wrapper(self, body)
        self.by = by
    def __call__(self, x): return self.__wrapped__(x) * self.by
"""


def test_the_options_of_another_packages_decorator_count(tmp_path, monkeypatch):
    (tmp_path / "decorators-1.0.dist-info").mkdir()  # As `pip install --target` leaves it.
    (tmp_path / "decorators-1.0.dist-info" / "RECORD").write_text("decorating.py,,\n")
    (tmp_path / "decorating.py").write_text(DECORATORS)
    monkeypatch.syspath_prepend(tmp_path)

    def version(use, value):
        return version_of(defined(f"import decorating\nf = decorating.{use}", value))

    for use in "scaled(VALUE)(lambda x: x)", "scaled(1, again=VALUE)(lambda x: x)":
        assert version(use, "2") == version(use, "2") != version(use, "3")
        assert version(use, "2").complete
    assert not version("Compiled(lambda x: x, VALUE)", "2").complete


@pytest.mark.parametrize("decorator", ["njit", "vectorize"])
def test_numbas_options_count(decorator):
    pytest.importorskip("numba")
    source = f"import numba\nf = numba.{decorator}(fastmath=VALUE)(lambda x: x + 1)"
    first, again, other = (version_of(defined(source, v)) for v in ("True", "True", "False"))
    assert first == again != other


def test_an_object_that_holds_addresses_gives_a_steady_but_incomplete_version():
    f = defined("import ctypes\nlibrary = ctypes.CDLL(None)\nf = lambda x: library.abs(x)", "")
    before = version_of(f)
    f(1)
    assert (version_of(f), before.complete) == (before, False)


@pytest.fixture
def make(store, clock):
    """A factory whose algorithm is right only for 2.0. Each product stands for a new process."""
    hc.configure(mode="tune")

    def make(p, **options):
        @hc.operator(name="power", **options)
        def power(x):
            clock.spend(0.01)
            return x**p

        power.algorithm(name="square")(lambda x: x * x)
        return power

    return make


def test_each_product_of_a_factory_is_checked_for_itself_and_keeps_its_results(make):
    assert make(2.0)(ramp(3))[2] == 9
    with pytest.warns(hc.HeurcacheWarning, match="square is rejected"):
        assert make(1.0)(ramp(3))[2] == 3
    for p, chosen in (2.0, "square"), (1.0, "reference"):
        report = make(p).explain(ramp(3))
        assert (report.chosen, report.origin) == (chosen, "stored")


def test_an_operators_version_stands_for_its_code(make):
    make(2.0, version=1)(ramp(3))
    assert make(2, version=1).explain(ramp(3)).origin == "stored"
    assert make(2.0, version=2).explain(ramp(3)).origin == "heuristic"


def test_what_cannot_be_hashed_is_checked_again_in_each_process_and_not_timed_again(store, clock):
    def make(p):
        hidden = contextvars.ContextVar("p", default=p)
        op = hc.operator(name="power")(lambda x: clock.spend(0.01) or x ** hidden.get())
        op.algorithm(name="square")(lambda x: x * x)
        return op

    hc.configure(mode="tune")
    make(2)(ramp(3))
    same = make(2)
    start = clock.now
    assert [same(ramp(3))[2] for _ in range(3)] == [9] * 3
    assert (clock.now - start, same.cache_info().tunings) == (pytest.approx(0.01), 0)
    changed = make(1)
    with pytest.warns(hc.HeurcacheWarning, match="square is rejected"):
        assert [changed(ramp(3))[2] for _ in range(3)] == [3] * 3
    with hc.settings(mode="frozen"):
        assert make(2).explain(ramp(3)).chosen == "square"


def test_a_value_that_has_changed_is_noticed_when_the_cache_is_cleared(store, clock):
    options = {"p": 2}
    op = hc.operator(name="power")(lambda x: clock.spend(0.01) or x ** options["p"])
    op.algorithm(name="square")(lambda x: x * x)
    assert op.tune(ramp(3)).chosen == "square"
    options["p"] = 1
    op.cache_clear()
    with pytest.warns(hc.HeurcacheWarning, match="square is rejected"):
        assert [op(ramp(3))[2] for _ in range(2)] == [3, 3]


def test_a_version_is_the_same_in_every_process_and_under_any_module_name():
    code = """
        import enum, logging, re, sys, numpy as np
        from heurcache.dispatch.functions.version import version_of
        __name__ = sys.argv[1]
        class Kind(enum.Enum): A = 1
        class Box:
            def __init__(self): self.items = {"a", "b", ("c", Kind.A)}
        box, log, pattern = Box(), logging.getLogger(__name__), re.compile("a")
        print(version_of(lambda x: (box, log, pattern, np.random.default_rng().random(), Kind)))
    """
    assert python(code, "__main__", PYTHONHASHSEED=1) == python(code, "app", PYTHONHASHSEED=2)


def test_the_standard_library_is_not_the_authors_own():
    assert not packages.is_own_module(vars(textwrap), "tests")


def limited(clock, limit):
    """Return a sum whose algorithm is right up to a length that no hash shows."""
    hidden = contextvars.ContextVar("limit", default=limit)
    op = hc.operator(name="total")(lambda x: clock.spend(0.01) or x.sum())
    op.algorithm(name="head")(lambda x: x[: hidden.get()].sum())
    return op


@pytest.mark.filterwarnings("ignore::heurcache.HeurcacheWarning")
@pytest.mark.parametrize("mode", ["auto", "tune"])
@pytest.mark.parametrize("sizes", [range(1000, 1030), [5000] * 3])
def test_a_check_of_unhashed_code_revives_no_sizes_that_other_code_earned(
    store, clock, mode, sizes
):
    earlier = limited(clock, 10**9)
    for size in 101, 200, 1234, 5000:
        assert earlier.tune(ramp(size)).chosen == "head"
    op = limited(clock, 500)
    hc.configure(mode=mode)
    for size in (200, 201, 202, 203, *sizes):
        assert op(ramp(size)) == ramp(size).sum()


def test_unhashed_code_serves_between_the_sizes_that_it_has_passed_in_this_process(store, clock):
    earlier = limited(clock, 10**9)
    earlier.tune(ramp(101)), earlier.tune(ramp(5000))
    op = limited(clock, 10**9)
    assert op.explain(ramp(1000)).chosen == "reference"
    op(ramp(101)), op(ramp(5000))
    start = clock.now
    assert op(ramp(1000)) == ramp(1000).sum()
    assert clock.now - start < 0.01


def test_measuring_a_new_rival_does_not_vouch_for_unhashed_code(store, clock):
    hc.configure(mode="tune")
    limited(clock, 10**9)(ramp(100))
    op = limited(clock, 5)
    op.algorithm(name="other")(lambda x: clock.spend(0.005) or x.sum())
    with pytest.warns(hc.HeurcacheWarning, match="head is rejected"):
        assert [op(ramp(100)) for _ in range(3)] == [5050] * 3


@pytest.mark.parametrize("key", [None, {"self": None}])
def test_a_method_that_is_called_on_an_argument_is_checked_in_each_process(store, clock, key):
    def make(error):
        class Stats:
            def kernel(self, x):
                return x.sum() + error

            total = hc.operator(name="total", key=key)(lambda self, x: clock.spend(0.01) or x.sum())
            total.algorithm(name="fast")(lambda self, x: self.kernel(x))

        return Stats()

    hc.configure(mode="tune")
    assert make(0).total(ramp(4)) == 10
    edited = make(1)
    with pytest.warns(hc.HeurcacheWarning, match="fast is rejected"):
        assert [edited.total(ramp(4)) for _ in range(3)] == [10] * 3


def test_only_classes_with_code_of_the_authors_make_an_argument_doubtful():
    class Mode(enum.Enum):
        SAME = 1

    class Scaled(enum.Enum):
        TWICE = 2
        factor = property(lambda self: self.value)

    class Plain:
        pass

    point = collections.namedtuple("Point", "x y")(1, 2)
    assert not packages.brings_own_code((ramp(3), 1.0, {"k": [Mode.SAME]}, point, float), "")
    for value in Plain(), Plain, [Plain()], {"k": Plain()}, Scaled.TWICE:
        assert packages.brings_own_code((1, value), "")


def test_functions_in_a_space_count_and_plain_values_do_not():
    def of(value, *rows):
        space = {"inner": [defined("f = lambda x: x * VALUE", value)], "rows": rows}
        return version_of(lambda x, inner, rows: inner(x), space=space)

    assert of("2.0", 64) == of("2.0", 64, (8, 8)) != of("1.0", 64)
