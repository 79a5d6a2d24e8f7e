"""What every kind of store must do."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from heurcache.store import Outcome, open_store
from heurcache.store.base import failure_name
from records import MACHINE, failed, name_of, record, timed


@pytest.fixture
def store(location):
    return open_store(location)


def sizes(records):
    return sorted(int(each.sizes[0]) for each in records)


def ranking(store, size):
    return [outcome.name for outcome in store.get(*name_of(record(size))).outcomes]


def test_an_empty_store_has_nothing(store):
    store.put([])
    store.delete([record(1)])
    assert store.get(*name_of(record(1))) is None
    assert store.near(MACHINE, "op", "f", 1.0, 5) == []
    assert store.verdicts(MACHINE, "op") == {}
    assert list(store.records()) == []


def test_a_record_comes_back_whole_through_another_connection(store, location):
    outcomes = (
        timed("tiled[n=8]", 1 / 3, workspace=2**40, reproducible=False, estimate=0.25),
        failed("größe", "line one\nline 'two' \0"),
        Outcome("slow", "", "skipped", reason="out of time"),
    )
    original = record(8, *outcomes, operator="卷积:*'; --", spent=0.5, updated=1.7e9)
    store.put(iter([original]))
    assert open_store(location).get(*name_of(original)) == original
    assert list(open_store(location).records()) == [original]


def test_machines_operators_and_problems_are_kept_apart(store):
    records = [
        record(1, timed("a", 1.0), identity="m", operator="x:y"),
        record(1, timed("b", 1.0), identity="m:x", operator="y"),
        record(1, timed("c", 1.0), identity="m", operator="y"),
        record(2, timed("d", 1.0), identity="m", operator="y"),
    ]
    store.put(records)
    assert [store.get(*name_of(each)) for each in records] == records
    assert store.verdicts("m", "y") == {("c", "1"): True, ("d", "1"): True}


@pytest.mark.parametrize(("seconds", "order"), [(0.5, "cab"), (0.99, "acb"), (3.0, "abc")])
def test_a_new_candidate_is_ranked_in_and_must_clearly_win_to_lead(store, seconds, order):
    store.put([record(1, timed("a", 1.0), timed("b", 2.0))])
    store.put([record(1, timed("c", seconds))])
    assert ranking(store, 1) == list(order)


def test_a_new_version_replaces_the_old_outcome(store):
    store.put([record(1, timed("a", 1.0), timed("b", 2.0)), record(1, failed("a", version="2"))])
    assert store.get(*name_of(record(1))).outcomes == (timed("b", 2.0), failed("a", version="2"))


def test_time_spent_adds_up_but_one_tuning_counts_once(store):
    for updated in (10.0, 20.0, 20.0):
        store.put([record(1, spent=0.5, updated=updated)])
    assert store.get(*name_of(record(1))).spent == 1.0


def test_near_returns_the_next_records_of_the_family_on_each_side(store):
    store.put(record(2**power) for power in range(10))
    store.put([record(17, family="other"), record(18, operator="b"), record(19, identity="m")])
    assert sizes(store.near(MACHINE, "op", "f", 4.0, 2)) == [8, 16, 32, 64]
    assert sizes(store.near(MACHINE, "op", "f", -3.0, 2)) == [1, 2]


def test_a_record_that_changes_family_leaves_the_old_one(store):
    store.put([record(4)])
    store.put([record(4, family="new")])
    assert store.near(MACHINE, "op", "f", 2.0, 5) == []
    assert sizes(store.near(MACHINE, "op", "new", 2.0, 5)) == [4]


def test_a_failure_is_kept_for_its_family_and_version(store):
    store.put([record(1, timed("a", 1.0), failed("b"), Outcome("c", "1", "skipped"))])
    store.put([record(2, timed("b", 1.0), failed("a")), record(3, timed("a", 1.0, version="2"))])
    assert store.verdicts(MACHINE, "op") == {
        **dict.fromkeys([("a", "1"), ("b", "1"), ("a", "2")], True),
        **{(failure_name(name, "f"), "1"): False for name in "ab"},
    }


def test_deleting_removes_records_and_keeps_verdicts(store):
    store.put([record(1, failed("b")), record(2)])
    store.delete([record(1)])
    assert store.get(*name_of(record(1))) is None
    assert sizes(store.records()) == sizes(store.near(MACHINE, "op", "f", 0.0, 1)) == [2]
    assert store.verdicts(MACHINE, "op")[failure_name("b", "f"), "1"] is False


def test_a_large_store_is_listed_once_even_while_it_is_emptied(store):
    store.put(record(size) for size in range(1100))
    assert sizes(store.records()) == list(range(1100))
    store.delete(store.records())
    assert list(store.records()) == []


def test_past_the_size_bound_the_longest_unwritten_records_go(store, monkeypatch):
    for module in ("sqlite", "redis"):
        monkeypatch.setattr(f"heurcache.store.{module}.MAX_RECORDS", 4)
    store.put(record(size) for size in (1, 2, 3, 4))
    for _ in range(10):
        store.put([record(1)])
    assert sizes(store.records()) == [1, 2, 3, 4]
    store.put([record(5), record(6)])
    assert sizes(store.records()) == sizes(store.near(MACHINE, "op", "f", 0.0, 3)) == [1, 4, 5, 6]


def test_writers_of_one_record_lose_nothing_of_each_other(location):
    def write(writer):
        store = open_store(location)
        for turn in range(5):
            store.put([record(1, timed(f"{writer}.{turn}", 1.0))])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    assert len(set(ranking(open_store(location), 1))) == 20


def test_a_holder_can_renew_a_lease_and_a_released_one_is_free(store, location):
    name = name_of(record(1))
    assert store.lease(*name, 60) and store.lease(*name, 60)
    store.release(*name)
    assert open_store(location).lease(*name, 60)
