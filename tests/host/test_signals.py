"""A signal handler's exception reaches the caller, and no candidate is blamed for it."""

import itertools

import pytest

import heurcache as hc
from support import Doubler, candidates, python, ramp

X = ramp(4, 6)


def test_a_handlers_exception_propagates_from_wherever_it_lands(tmp_path):
    code = """
    import builtins, functools, signal, sys, warnings
    import numpy as np, heurcache as hc

    warnings.simplefilter("error")
    hc.configure(mode="tune", store=sys.argv[1])
    armed = []

    def land(place):
        if armed == [place]:
            armed.clear()
            signal.raise_signal(signal.SIGALRM)

    class Argument:
        def __deepcopy__(self, memo):
            land("copy")
            return Argument()

        def __reduce_ex__(self, protocol):
            land("walk")
            return Argument, ()

    def opener(path, *args, plain=open, **options):
        land("read") if str(path).startswith("/proc") else None
        return plain(path, *args, **options)

    builtins.open = opener

    def forgetful(signum, frame):
        del signum, frame
        raise TimeoutError("mine")

    def once(kind, *arguments):
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        raise kind("mine")

    handlers = forgetful, functools.partial(once, MemoryError), functools.partial(once, KeyError)
    places = "reference", "candidate", "wrapped", "copy", "walk", "check", "when", "read"
    for place in places:
        for number, handler in enumerate(handlers):
            @hc.operator(name=f"{place}{number}", check=lambda a, b: land("check") or a == b)
            def op(x, argument):
                land("reference")
                return 2 * x

            @op.algorithm(when=lambda x: land("when") or True)
            def added(x, argument):
                land("candidate")
                try:
                    land("wrapped")
                except Exception as error:
                    raise RuntimeError("the library failed") from error
                return x + x

            signal.signal(signal.SIGALRM, handler)
            armed.append(place)
            try:
                op(np.arange(9.0), Argument())
                sys.exit(f"swallowed in {place}")
            except (TimeoutError, MemoryError, KeyError) as error:
                assert error.args == ("mine",)
            assert op(np.arange(9.0), Argument())[4] == 8
            assert not any(c.rejected for c in op.explain(np.arange(9.0), Argument()).candidates)
    """
    python(code, tmp_path / "store")


def test_an_exception_that_the_caller_is_handling_is_not_raised_again():
    code = """
    import signal, numpy as np, heurcache as hc

    op = hc.operator(name="double")(lambda x: 2 * x)
    op.algorithm(name="broken")(lambda x: x.missing)
    signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
    try:
        signal.raise_signal(signal.SIGALRM)
    except ZeroDivisionError:
        print([c.name for c in op.tune(np.ones(3)).candidates if c.rejected])
    """
    assert python(code) == "['broken']"


def test_an_exception_that_another_thread_sets_propagates():
    code = """
    import ctypes, threading, numpy as np, heurcache as hc

    op, pending = hc.operator(name="double")(lambda x: 2 * x), [TimeoutError]

    @op.algorithm
    def added(x):
        if pending:
            target = ctypes.c_ulong(threading.get_ident())
            ctypes.pythonapi.PyThreadState_SetAsyncExc(target, ctypes.py_object(pending.pop()))
            for _ in range(10**6):
                pass
        return x + x

    try:
        op.tune(np.ones(3))
    except TimeoutError:
        print("raised")
    """
    assert python(code) == "raised"


def failing_on(runs):
    count = itertools.count()

    def seconds(x):
        if next(count) in runs:
            raise OSError("the disk is busy")
        return 0.001

    return seconds


@pytest.mark.parametrize("run", [0, 2])
def test_a_candidate_that_fails_once_is_not_blamed(clock, run):
    doubler = Doubler(clock, unlucky=failing_on({run}))
    assert candidates(doubler.op.tune(X))["unlucky"].rejected is None


@pytest.mark.parametrize("runs", [{0, 1}, {0, 3}])
def test_a_candidate_that_fails_twice_is_rejected(clock, runs):
    doubler = Doubler(clock, flaky=failing_on(runs))
    with pytest.warns(hc.HeurcacheWarning, match="flaky is rejected: raised OSError"):
        doubler.op.tune(X)
