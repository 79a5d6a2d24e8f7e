import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import heurcache as hc
from support import ramp


@pytest.mark.parametrize("bound", [1, 7, 64, 1000])
def test_the_cache_agrees_with_a_dict_but_for_one_eviction_at_a_time(bound):
    rng, cache, model = random.Random(bound), hc.Cache(bound), {}
    for step in range(4000):
        key = rng.randrange(150)
        if rng.random() < 0.002:
            cache.clear(), model.clear()
        elif rng.random() < 0.5:
            assert cache.get(key) == model.get(key)
        else:
            cache.put(key, step)
            if key not in model and len(model) == bound:
                (evicted,) = [old for old in model if old not in cache]
                del model[evicted]
            model[key] = step
        assert len(cache) == len(model)


def test_an_entry_in_use_survives_a_stream_of_new_ones():
    cache = hc.Cache(16)
    cache.put("hot", 1)
    for key in range(1000):
        assert cache.get("hot") == 1
        cache.put(key, key)


def test_keys_from_make_key_and_plain_values_both_work():
    cache = hc.Cache(8)
    cache.put(hc.make_key("f", ramp(3)), "made")
    cache.put((0.5, "x"), None)
    assert cache.get(hc.make_key("f", ramp(3) + 1)) == "made"
    assert cache.get((0.25, "x"), "absent") == "absent"
    assert cache.get_or_create((0.5, "x"), lambda: "again") is None
    with pytest.raises(ValueError, match="max_entries is 0"):
        hc.Cache(0)


def test_threads_make_a_value_once_and_other_keys_are_not_held_up():
    cache, started, release, made = hc.Cache(8), threading.Event(), threading.Event(), []

    def make():
        started.set()
        assert release.wait(20)
        made.append(object())
        return made[-1]

    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(cache.get_or_create, "slow", make) for _ in range(8)]
        assert started.wait(20)
        assert cache.get_or_create("quick", lambda: 1) == 1
        release.set()
        assert [future.result() for future in futures] == made * 8


def test_a_maker_that_fails_or_asks_for_itself_leaves_the_key_usable():
    cache = hc.Cache(8)
    with pytest.raises(ZeroDivisionError):
        cache.get_or_create(1, lambda: 1 / 0)
    with pytest.raises(hc.Error, match="asks for that value"):
        cache.get_or_create(1, lambda: cache.get_or_create(1, int))
    assert cache.get_or_create(1, lambda: "fine") == "fine"


def test_a_value_may_use_the_cache_while_it_is_being_dropped():
    cache = hc.Cache(1)

    class Meddler:
        def __del__(self):
            cache.put("after", 1)

    cache.put("first", Meddler())
    cache.put("second", 2)
    assert (len(cache), cache.get("after")) == (1, 1)


def test_max_entries_bounds_the_plans_of_all_operators_together():
    hc.configure(max_entries=50, mode="off")
    ops = [hc.operator(name=name)(lambda x: x.size) for name in "ab"]
    assert [op(ramp(n)) for n in range(1, 200) for op in ops][-1] == 199
    assert sum(op.cache_info().size for op in ops) == 50
    hc.configure(max_entries=5)
    assert sum(op.cache_info().size for op in ops) == 5


def test_repeats_and_sequences_of_problems_get_their_own_plans_while_entries_come_and_go():
    hc.configure(mode="heuristic", max_entries=8)
    rng, weights = random.Random(0), np.ones((3, 2), np.float32)
    for _ in range(150):
        first = rng.randint(1, 12)
        for rows in rng.choice([[first] * 4, [*range(first, first + 4)] * 3]):
            assert hc.matmul(np.ones((rows, 3), np.float32), weights).shape == (rows, 2)
        if rng.random() < 0.1:
            hc.cache_clear()


def test_an_object_counts_by_its_own_equality_whatever_it_holds():
    cache, kind = hc.Cache(8), hc.QuantType("int8", 1.0)
    first, second = (hc.Quantized(ramp(2, dtype="int8") * n, kind) for n in (1, 2))
    cache.put(first, "first")
    assert (cache.get(first), cache.get(second)) == ("first", None)
    with pytest.raises(TypeError, match="unhashable"):
        cache.put(ramp(2), "array")
