import os
import platform
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

import heurcache as hc
from heurcache.store import Outcome, Record, StoreError, guarded_store, location, open_store
from records import MACHINE, name_of, record
from support import Doubler, ramp

FIXTURES = Path(__file__).parent.parent / "fixtures"


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def tune_some(clock):
    hc.configure(mode="tune")
    double = Doubler(clock, fast=0.001)
    assert {double.served_by(ramp(size)) for size in (1, 2, 3)} == {"fast"}
    return double.op.cache_info().tunings


def one_warning(clock, text):
    with pytest.warns(hc.HeurcacheWarning, match=text) as caught:
        assert tune_some(clock) == 3
    assert len(caught) == 1


def test_a_store_of_format_1_is_read_and_extended(tmp_path):
    store = open_store(shutil.copy(FIXTURES / "store-format-1.sqlite", tmp_path))
    outcomes = (
        Outcome("tiled[n=8]", "v2", "timed", 0.001, 4096, None, False, 0.002),
        Outcome("reference", "v1", "timed", 0.004),
        Outcome("sloppy", "v1", "failed", reason="it is wrong"),
        Outcome("slow", "v1", "skipped", reason="out of time"),
    )
    problem = '{"x":{"shape":[8],"dtype":"float32"}}'
    expected = Record(MACHINE, "op", problem, "f", (8.0,), outcomes, 0.25, 1.7e9)
    assert store.get(MACHINE, "op", problem) == expected
    assert store.near(MACHINE, "op", "f", 3.0, 1) == [expected]
    assert store.verdicts(MACHINE, "op")["sloppy", "v1"] is False
    store.put([record(16)])
    assert list(store.records()) == [expected, record(16)]


def test_reading_creates_no_file_or_folder(tmp_path, clock):
    hc.configure(store=tmp_path / "new" / "store.sqlite", mode="frozen")
    assert Doubler(clock, fast=0.001).served_by(ramp(8)) == "reference"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("pragma", "text"),
    [("user_version = 2", "format 2"), ("application_id = 7", "another program")],
)
def test_a_newer_or_foreign_file_is_left_untouched_and_unused(store, clock, pragma, text):
    tune_some(clock)
    newer = Path(shutil.copy(store, store.with_name("newer.sqlite")))
    sql(newer, f"PRAGMA {pragma}")
    before = newer.read_bytes()
    hc.configure(store=newer)
    one_warning(clock, text)
    assert newer.read_bytes() == before
    assert sorted(store.parent.iterdir()) == [newer, store]


def test_another_kind_of_machines_records_are_left_untouched_and_unused(store, clock):
    tune_some(clock)
    sql(store, f"UPDATE machines SET identity = '{MACHINE}'")
    theirs = list(open_store(str(store)).records())
    with hc.settings(mode="frozen"):
        assert Doubler(clock, fast=0.001).op.explain(ramp(2)).origin == "heuristic"
    assert tune_some(clock) == 3
    assert list(open_store(str(store)).records())[:3] == theirs


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:50],
        lambda data: data[:4096] + b"\xff" * (len(data) - 4096),
    ],
    ids=["half", "part of the header", "pages overwritten"],
)
def test_a_damaged_file_is_set_aside_with_one_warning(store, clock, damage):
    tune_some(clock)
    path, damaged = store.with_name("hurt.sqlite"), damage(store.read_bytes())
    path.write_bytes(damaged)
    hc.configure(store=path)
    one_warning(clock, "damaged")
    assert [aside.read_bytes() for aside in path.parent.glob("*.damaged-*")] == [damaged]
    assert tune_some(clock) == 0


@pytest.mark.parametrize("kind", ["plan", "one byte", "empty database", "damaged database", "log"])
def test_a_file_that_was_never_a_store_is_left_untouched_with_one_warning(store, clock, kind):
    if kind in ("plan", "one byte"):
        store.write_text("x" if kind == "one byte" else '{"format": 1, "machines": []}')
    else:
        statements = {"empty database": "VACUUM", "log": "PRAGMA journal_mode = WAL"}
        sql(store, statements.get(kind, "CREATE TABLE mine (a)"))
    if kind == "damaged database":
        store.write_bytes(store.read_bytes()[:200])
    before = store.read_bytes()
    one_warning(clock, "not a store|another program")
    assert (list(store.parent.iterdir()), store.read_bytes()) == ([store], before)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("lock", ["BEGIN EXCLUSIVE", "BEGIN IMMEDIATE"])
def test_a_locked_store_is_still_read_and_keeps_new_results_without_a_wait(store, clock, lock):
    tune_some(clock)
    hc.cache_clear()
    double = Doubler(clock, fast=0.001)
    with closing(sqlite3.connect(store, isolation_level=None)) as holder:
        holder.execute(lock)
        start = time.monotonic()
        assert double.op.explain(ramp(2)).origin == "stored"
        assert {double.served_by(ramp(size)) for size in range(4, 10)} == {"fast"}
        assert time.monotonic() - start < 4
    assert len(list(open_store(str(store)).records())) == 9
    double.served_by(ramp(10))
    assert sql(store, "SELECT count(*) FROM records") == [(10,)]
    assert list(store.parent.iterdir()) == [store]


def test_many_puts_in_a_short_time_share_commits_and_are_read_at_once(store):
    guarded, other = guarded_store(str(store)), open_store(str(store))
    records = [record(size) for size in range(1, 201)]
    for news in records:
        guarded.put([news])
    assert int.from_bytes(store.read_bytes()[24:28]) < 60  # SQLite's count of commits.
    assert list(other.records()) == records
    assert other.get(*name_of(records[-1])) == records[-1]
    assert other.near(MACHINE, "op", "f", 99.0, 2) == records[:-3:-1]
    guarded.flush()
    assert sql(store, "SELECT count(*) FROM records") == [(200,)]
    assert list(store.parent.iterdir()) == [store]


def test_frozen_mode_leaves_a_damaged_file_where_it_is(store, clock):
    store.write_text("not a database" * 100)
    hc.configure(mode="frozen")
    with pytest.warns(hc.HeurcacheWarning, match="damaged"):
        assert Doubler(clock, fast=0.001).served_by(ramp(8)) == "reference"
    assert list(store.parent.iterdir()) == [store]


@pytest.mark.parametrize("body", ["{", "[]", '{"sizes": [1e999], "outcomes": [], "family": "f"}'])
def test_a_malformed_row_is_a_miss_and_hides_no_other(store, body):
    opened = open_store(str(store))
    opened.put([record(1), record(2)])
    sql(store, f"UPDATE records SET body = '{body}' WHERE id = 1")
    assert opened.get(*name_of(record(1))) is None
    assert opened.near(MACHINE, "op", "f", 0.0, 5) == list(opened.records()) == [record(2)]
    opened.put([record(1)])
    assert opened.get(*name_of(record(1))) == record(1)


def test_a_store_that_is_deleted_while_in_use_starts_again(store):
    opened = open_store(str(store))
    opened.put([record(1)])
    store.unlink()
    opened.put([record(2)])
    assert list(open_store(str(store)).records()) == [record(2)]


def test_a_relative_path_with_url_characters_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    open_store("a b?#%41.sqlite").put([record(1)])
    assert os.listdir() == ["a b?#%41.sqlite"]


def test_a_folder_in_place_of_the_file_is_a_store_error(tmp_path):
    with pytest.raises(StoreError):
        open_store(str(tmp_path)).put([record(1)])


@pytest.fixture
def network(tmp_path, monkeypatch):
    """A folder that the table of mounts says is NFS, with a local disk mounted inside it."""
    folder = tmp_path / "net home"
    folder.mkdir()
    point = str(folder).replace(" ", "\\040")
    mounts = tmp_path / "mounts"
    mounts.write_text(f"a / ext4 rw 0 0\nb {point}/ssd xfs rw 0 0\nc:/ {point} nfs4 rw 0 0\n")
    monkeypatch.setattr(location, "_MOUNTS", str(mounts))
    monkeypatch.setattr(platform, "node", lambda: "node1")
    return folder


def test_on_a_network_file_system_each_host_has_its_own_file(network, monkeypatch):
    path = str(network / "store.sqlite")
    open_store(path).put([record(1)])
    monkeypatch.setattr(platform, "node", lambda: "node2")
    open_store(path).put([record(2)])
    assert sorted(os.listdir(network)) == ["store.node1.sqlite", "store.node2.sqlite"]
    assert list(open_store(path).records()) == [record(2)]
    assert list(open_store(str(network / "store.node2.sqlite")).records()) == [record(2)]


def test_a_store_put_on_a_network_file_system_is_read_there_and_copied_to_be_written(
    network, store
):
    open_store(str(store)).put([record(1)])
    path = Path(shutil.copy(store, network))
    opened = open_store(str(path))
    assert list(opened.records()) == [record(1)]
    assert os.listdir(network) == ["store.sqlite"]
    opened.put([record(2)])
    assert list(opened.records()) == [record(1), record(2)]
    assert sorted(os.listdir(network)) == ["store.node1.sqlite", "store.sqlite"]
    assert path.read_bytes() == store.read_bytes()


def test_the_nearest_mount_decides_and_links_are_followed(network, tmp_path):
    for local in (f"{network}/ssd/store.sqlite", f"{network}2/store.sqlite"):
        assert location.for_this_host(local) == local
    (tmp_path / "link").symlink_to(network)
    assert location.for_this_host(f"{tmp_path}/link/s.db") == f"{tmp_path}/link/s.node1.db"
