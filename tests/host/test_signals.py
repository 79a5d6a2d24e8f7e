"""A signal handler's exception reaches the caller, and no candidate is blamed for it."""

import itertools

import numpy as np
import pytest

import heurcache as hc
from servers import package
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


def test_a_handlers_exception_waits_for_a_lazy_import_and_leaves_it_whole():
    code = """
    import signal, sys, numpy as np, heurcache as hc

    def handler(*_):
        raise TimeoutError

    def in_importer(event, arguments):
        if event == "os.listdir" and "heurcache" in str(arguments[0]) and arguments not in seen:
            seen.append(arguments)
            signal.raise_signal(signal.SIGALRM)

    signal.signal(signal.SIGALRM, handler)
    seen = []
    sys.addaudithook(in_importer)
    for raised in range(50):
        try:
            print(hc.matmul.using("packed")(np.ones((2, 2)), np.ones((2, 2)))[0, 0], raised > 0)
            break
        except TimeoutError:
            assert signal.getsignal(signal.SIGALRM) is handler
    """
    assert python(code) == "2.0 True"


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


LONG_CALLS = """
import signal, sys, time
import numpy as np, heurcache as hc

def huge(*shape, dtype=np.float32):
    return np.broadcast_to(np.ones(shape[-1], dtype), shape)

def conv(name):
    return hc.conv2d.using(f"default/{name}")

hc.configure(mode="heuristic", threads=int(sys.argv[1]))
calls = [
    (hc.matmul.using("packed"), huge(500, 10**7), huge(10**7, 500)),
    (hc.matmul.using("gemv"), huge(10**6, 10**6), huge(10**6)),
    (conv("filter"), huge(1, 1, 3000, 3000), np.ones((1, 1, 1000, 1000), "f")),
    (conv("few_channel"), huge(1, 64, 3000, 3000), np.ones((1, 64, 41, 41), "f")),
    (conv("implicit_gemm"), huge(1, 256, 800, 800), np.ones((32, 256, 31, 31), "f")),
    (hc.conv3d, huge(1, 128, 90, 90, 90), np.ones((16, 128, 15, 15, 15), "f")),
]
a = np.ones((64, 64), np.float32)

def handler(*_):
    assert (hc.matmul.using("packed")(a, a) == 64).all()
    ticks.append(time.process_time())
    if len(ticks) == 2:
        raise KeyboardInterrupt
    signal.setitimer(signal.ITIMER_REAL, 0.01)

signal.signal(signal.SIGALRM, handler)
for function, *operands in calls:
    assert function.explain(*operands)
    ticks, start = [], time.process_time()
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    try:
        function(*operands)
    except KeyboardInterrupt:
        print(time.process_time() - start)
"""


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_ends_a_native_call_of_minutes_and_other_handlers_run_within_it(threads):
    seconds = [float(line) for line in python(LONG_CALLS, threads).split()]
    assert len(seconds) == 6 and max(seconds) < 10


@pytest.mark.parametrize(("a", "b"), [((700, 90), (90, 600)), ((3, 1, 300, 9), (5, 9, 40))])
@pytest.mark.parametrize("dtype", [np.float64, np.int32])
def test_a_long_product_by_the_blas_is_made_in_pieces(monkeypatch, a, b, dtype):
    monkeypatch.setattr("heurcache.ops.matmul.cpu.blas._PIECE", 1 << 23)
    a, b, pieces, matmul = ramp(*a, dtype=dtype) % 7, ramp(*b, dtype=dtype) % 5, [], np.matmul
    monkeypatch.setattr(np, "matmul", lambda *operands: pieces.append(matmul(*operands)))
    with hc.settings(threads=1):
        product = hc.matmul.using("blas" if dtype is np.float64 else "exact_blas")(a, b)
    np.testing.assert_array_equal(product, a @ b)
    assert len(pieces) > 4


def test_the_blas_gets_its_threads_back_whatever_a_handler_does_and_wherever():
    code = """
    import random, signal, threadpoolctl
    import numpy as np, heurcache as hc

    (library,) = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
    library.set_num_threads(2)
    hc.configure(threads=1)
    a, multiply = np.ones((8, 8)), hc.matmul.using("blas")
    multiply(a, a)

    def handler(*_):
        assert multiply(a, a)[0, 0] == 8
        raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, handler)
    for turn in range(2000):
        try:
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-4))
            while True:
                multiply(a, a)
        except KeyboardInterrupt:
            assert library.num_threads == 2, turn
    """
    python(code)


def test_ctrl_c_ends_a_whole_model_and_its_next_call_is_right():
    code = """
    import signal, torch, heurcache as hc

    hc.configure(mode="heuristic", store="none")
    layer = torch.nn.Conv2d(32, 32, 3, padding=1)
    model, x = torch.nn.Sequential(*[layer] * 8).eval(), torch.rand(1, 32, 128, 128)
    fast = hc.torch.accelerate(model)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    with torch.no_grad():
        expected = [fast(x) for _ in range(3)][-1]
        for _ in range(20):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.03)
                while True:
                    assert torch.equal(fast(x), expected)
            except KeyboardInterrupt:
                pass
    """
    package("torch")
    python(code)
