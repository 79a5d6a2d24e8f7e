"""Forks, other libraries' thread limits, and terminals."""

import json
import logging

import numpy as np
import pytest
import threadpoolctl

import heurcache as hc
from heurcache.model.settings import current
from support import python


@pytest.mark.parametrize("patience", [60, 0])
@pytest.mark.parametrize("module", ["heurcache.dispatch.dispatcher", "platformdirs"])
def test_a_child_forked_during_a_lazy_import_computes(module, patience):
    code = """
    import os, signal, sys, threading, time
    import numpy as np, heurcache as hc

    hc.model.forks._PATIENCE = int(sys.argv[2])
    parent, inside = os.getpid(), threading.Event()

    def stall(frame, event, argument):
        if frame.f_globals.get("__name__") == sys.argv[1] and not inside.is_set():
            inside.set()
            time.sleep(0.3)

    def first_call():
        assert hc.matmul(np.ones((3, 3)), np.ones((3, 3)))[0, 0] == 3

    threading.settrace(stall)
    threading.Thread(target=first_call).start()
    assert inside.wait(60)
    if not os.fork():
        signal.alarm(60)
        first_call()
        os._exit(0)
    print(os.wait()[1])
    """
    assert python(code, module, patience) == "0"


def test_no_import_starts_while_a_fork_is_under_way():
    code = """
    import os, sys, threading
    from heurcache.model import forks, interrupts

    forks._PATIENCE_WHILE_IMPORTING = 60
    thread = threading.Thread(target=interrupts.imported, args=["colorsys"])
    forks.hold_during_forks(threading.Lock(), lambda: (thread.start(), thread.join(0.1)))
    if not os.fork():
        os._exit("colorsys" in sys.modules)
    thread.join()
    print(os.wait()[1], "colorsys" in sys.modules)
    """
    assert python(code) == "0 True"


@pytest.mark.parametrize("name", ["blas", "reference"])
def test_a_fork_leaves_no_threaded_product_hanging(name):
    code = """
    import os, signal, sys, threading
    import numpy as np, heurcache as hc

    signal.alarm(60)
    hc.configure(threads=2)
    a, multiply, done = np.ones((400, 400), "f4"), hc.matmul.using(sys.argv[1]), False
    multiply(a, a)

    def busy():
        while not done:
            assert multiply(a, a)[0, 0] == 400

    (thread := threading.Thread(target=busy)).start()
    for _ in range(30):
        os.waitpid(os.fork() or os._exit(0), 0)
    done = True
    thread.join()
    print("ended")
    """
    assert python(code, name) == "ended"


def test_a_fork_waits_for_a_product_however_long_it_takes_and_whatever_interrupts():
    code = """
    import os, signal, threading, time
    from heurcache.model import forks

    forks._PATIENCE = forks._PATIENCE_WHILE_IMPORTING = 0
    inside, ended = threading.Event(), []

    @forks.between_forks(compute=True)
    def product():
        inside.set()
        while not forks._held:
            time.sleep(0.001)
        time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.05)
        ended.append(True)

    threading.Thread(target=product).start()
    inside.wait()
    if not os.fork():
        os._exit(not ended)
    print(os.wait()[1])
    """
    assert python(code) == "0"


def test_a_limit_of_threadpoolctl_holds_when_it_equals_the_default():
    hc.configure(threads=1)
    with threadpoolctl.threadpool_limits(1), hc.settings(threads=8):
        assert current().threads == 1
    with hc.settings(threads=8):
        assert current().threads == 8


@pytest.mark.parametrize("api", ["blas", None])
def test_a_limit_of_threadpoolctl_leaves_no_cap_behind(api):
    hc.configure(threads=1)
    with threadpoolctl.threadpool_limits(1, user_api=api):
        hc.configure(threads=8)
        with threadpoolctl.threadpool_limits(4):
            json.dumps(threadpoolctl.threadpool_info())
        assert current().threads == (8 if api else 1)
    assert current().threads == 8


def test_users_text_reaches_no_terminal_raw(caplog):
    def hostile(x):
        raise ValueError(text)

    text, x = "\x1b]0;title\x07\x9b2J\r\u202e", np.ones(3)
    caplog.set_level(logging.DEBUG, "heurcache")
    op = hc.operator(name=f"op{text}")(lambda x: 2 * x)
    op.algorithm(name=f"a{text[2:]}b")(hostile)
    op.algorithm(name="picky", when=hostile)(lambda x: x + x)
    with pytest.warns(hc.HeurcacheWarning) as caught:
        report = op.tune(x)
    with pytest.raises(hc.NoAlgorithmError) as error:
        op.using("picky")(x)
    shown = [str(report), str(caught[0].message), str(error.value), "\n".join(caplog.messages)]
    assert all("\\x1b]0;title" in each for each in shown)
    shown += [repr(op), repr(op.using("picky")), repr(op.problem(x)), str(op.problem(x))]
    shown += [repr(hc.registry), repr(op.cache_info()), str(op.rules())]
    assert [each for each in shown if not each.replace("\n", "").isprintable()] == []
