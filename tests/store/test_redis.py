import logging
import os
import signal
import sys
import time
import traceback
import warnings

import numpy as np
import pytest

import heurcache as hc
from heurcache.store import StoreError, guarded_store, label_of, open_store
from records import MACHINE, failed, name_of, record
from servers import package, redis_server, until
from support import Doubler, ramp

NAME = name_of(record(1))
PASSWORD = "hunter2-swordfish"


def test_a_lease_shuts_out_others_until_it_expires(redis_url):
    one, other = open_store(redis_url), open_store(redis_url)
    assert one.lease(*NAME, 60)
    other.release(*NAME)
    assert not other.lease(*NAME, 60)
    assert other.lease(*name_of(record(2)), 60)
    assert one.lease(*NAME, 0.01)
    until(lambda: other.lease(*NAME, 60))
    one.release(*NAME)
    assert not one.lease(*NAME, 60)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_hold_its_parents_lease(redis_url):
    store = open_store(redis_url)
    assert store.lease(*NAME, 60)
    if (child := os.fork()) == 0:
        try:
            os._exit(int(store.lease(*NAME, 60)))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert store.lease(*NAME, 60)


@pytest.mark.parametrize("mode", ["tune", "auto"])
def test_a_caller_goes_on_while_another_host_measures_and_then_takes_its_result(
    redis_url, clock, mode, tmp_path
):
    x, elsewhere = ramp(8), tmp_path / "elsewhere.sqlite"
    with hc.settings(store=elsewhere):
        Doubler(clock, fast=0.001).op.tune(x)
    (result,) = open_store(str(elsewhere)).records()
    other = open_store(redis_url)
    assert other.lease(*name_of(result), 600)

    hc.configure(store=redis_url, mode=mode)
    double = Doubler(clock, fast=0.001)
    assert {double.served_by(x) for _ in range(100)} == {"reference"}
    assert "another host is measuring it" in double.op.explain(x).note

    other.put([result])  # The lease is left to expire, as if that host had died just then.
    assert [double.served_by(x) for _ in range(400)][-1] == "fast"
    report = double.op.explain(x)
    assert (report.origin, report.note, double.op.cache_info().tunings) == ("stored", None, 0)


def test_tuning_gives_its_lease_back_even_when_interrupted(redis_url, redis_client, clock):
    def interrupt(x):
        assert redis_client.keys("*:lease:*")
        raise KeyboardInterrupt

    hc.configure(store=redis_url, mode="tune")
    with pytest.raises(KeyboardInterrupt):
        Doubler(clock, fast=interrupt).op(ramp(8))
    assert redis_client.keys("*") == []


def test_frozen_mode_writes_nothing(redis_url, redis_client, clock):
    hc.configure(store=redis_url, mode="frozen")
    before = redis_client.info("persistence")["rdb_changes_since_last_save"]
    assert {Doubler(clock, fast=0.001).served_by(ramp(8)) for _ in range(20)} == {"reference"}
    assert redis_client.info("persistence")["rdb_changes_since_last_save"] == before


def test_another_format_shares_the_server_untouched_and_unused(
    redis_url, redis_client, monkeypatch
):
    store = open_store(redis_url)
    with monkeypatch.context() as patch:
        patch.setattr("heurcache.store.redis.FORMAT", 2)
        store.put([record(1)])
    newer = {key: redis_client.dump(key) for key in redis_client.keys("*")}
    assert (store.get(*NAME), list(store.records()), store.verdicts(MACHINE, "op")) == (
        None,
        [],
        {},
    )
    store.put([record(1)])
    store.delete([record(1)])
    assert {key: redis_client.dump(key) for key in newer} == newer


@pytest.mark.parametrize("text", [None, b"\xff", b"[1, 2]", b'["m", "op", "p", {"sizes": 3}]'])
def test_an_evicted_or_malformed_record_is_a_miss(redis_url, redis_client, text):
    store = open_store(redis_url)
    store.put([record(1)])
    (key,) = redis_client.keys("*:record:*")
    store.put([record(2)])
    redis_client.delete(key) if text is None else redis_client.set(key, text)
    assert store.get(*NAME) is None
    assert store.near(MACHINE, "op", "f", 0.0, 5) == list(store.records()) == [record(2)]
    store.put([record(1)])
    assert store.get(*NAME) == record(1)


@pytest.mark.parametrize("evicted", ["order", "writes", "indexes", "family:*", "verdicts:*"])
@pytest.mark.parametrize("query", ["", "?decode_responses=True&protocol=3&encoding=utf-16"])
def test_neither_an_evicted_index_nor_an_option_hides_records(
    redis_url, redis_client, evicted, query
):
    store, records = open_store(redis_url + query), [record(1), record(2)]
    store.put(records)
    verdicts = store.verdicts(MACHINE, "op")
    assert any(verdicts.values())
    redis_client.delete(*redis_client.keys(f"*:{evicted}"))
    for _ in range(2):
        assert sorted(store.records(), key=lambda record: record.scale) == records
        assert store.near(MACHINE, "op", "f", 0.0, 5) == records
        assert store.verdicts(MACHINE, "op") == verdicts


@pytest.mark.parametrize("evicted", [[], ["indexes"], ["indexes", "order", "writes"]])
@pytest.mark.parametrize("then", [[], [record(3)], [record(3, operator="other")]])
def test_a_failure_outlasts_the_eviction_of_the_verdicts(redis_url, redis_client, evicted, then):
    store = open_store(redis_url)
    store.put([record(1), record(2, failed("a"))])
    verdicts = store.verdicts(MACHINE, "op")
    assert sorted(verdicts.values()) == [False, True]
    for reader in store, open_store(redis_url):
        names = ["verdicts:*", *evicted]
        redis_client.delete(*(key for name in names for key in redis_client.keys(f"*:{name}")))
        open_store(redis_url).put(then)
        assert [reader.verdicts(MACHINE, "op") for _ in range(2)] == [verdicts] * 2


def test_a_full_server_gives_evicted_verdicts_each_time(tmp_path):
    with redis_server(tmp_path) as server, package("redis").from_url(server.url) as client:
        store = open_store(server.url)
        store.put([record(1), record(2, failed("a"))])
        verdicts = store.verdicts(MACHINE, "op")
        client.config_set("maxmemory", 1)
        for name in "verdicts:*", "indexes":
            client.delete(*client.keys(f"*:{name}"))
            assert [store.verdicts(MACHINE, "op") for _ in range(2)] == [verdicts] * 2


def test_a_new_operator_costs_no_scan(redis_url, redis_client):
    open_store(redis_url).put([record(1)])
    redis_client.config_resetstat()
    assert open_store(redis_url).verdicts(MACHINE, "other") == {}
    open_store(redis_url).put([record(1, operator="other")])
    assert "cmdstat_scan" not in redis_client.info("commandstats")


@pytest.mark.filterwarnings("ignore::heurcache.HeurcacheWarning")
def test_a_slow_server_holds_up_no_request_and_loses_none(tmp_path):
    with redis_server(tmp_path) as server:
        open_store(server.url).put([record(1)])
        store = guarded_store(f"{server.url}?socket_timeout=60")
        server.process.send_signal(signal.SIGSTOP)
        assert store.get(*NAME) is None
        store.put([record(2)])
        assert store.lease(*NAME, 60)
        server.process.send_signal(signal.SIGCONT)
        until(lambda: len(list(open_store(server.url).records())) == 2)
        server.process.send_signal(signal.SIGSTOP)
        assert store.get(*NAME) == record(1)  # The late answer.


@pytest.mark.filterwarnings("ignore::heurcache.HeurcacheWarning")
def test_results_that_a_server_missed_are_sent_when_the_process_ends(tmp_path):
    with redis_server(tmp_path) as server:
        server.stop()
        store = guarded_store(server.url)
        store.put([record(1)])
        server.start()
        store.flush()
        assert list(open_store(server.url).records()) == [record(1)]


def calls_with(url, clock):
    """Tune 20 problems, and return the warnings."""
    hc.configure(store=url, mode="tune")
    double = Doubler(clock, fast=0.001)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", hc.HeurcacheWarning)
        assert {double.served_by(ramp(size)) for size in range(1, 21)} == {"fast"}
    return [str(each.message) for each in caught if each.category is hc.HeurcacheWarning]


def test_a_server_that_hangs_costs_one_warning_and_one_time_out(tmp_path, clock, caplog):
    caplog.set_level(logging.INFO, "heurcache")
    with redis_server(tmp_path) as server:
        server.process.send_signal(signal.SIGSTOP)
        (warning,) = calls_with(server.url, clock)
    assert server.url in warning and "Timeout" in warning
    assert caplog.text.count("has a fault") <= 2  # The call's wait, and the socket's.


def test_a_server_that_comes_back_is_used_again(tmp_path, clock, monkeypatch):
    with redis_server(tmp_path) as server:
        server.stop()
        assert len(calls_with(server.url, clock)) == 1
        server.start()
        now = time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: now() + 600)
        assert calls_with(server.url, clock) == []
        assert len(list(open_store(server.url).records())) == 20


def test_a_restart_between_two_requests_is_not_a_fault(tmp_path):
    with redis_server(tmp_path) as server:
        store = open_store(server.url)
        store.put([record(1)])
        server.stop()
        server.start()
        assert store.get(*NAME) is None


def test_without_redis_py_the_warning_names_the_extra(redis_url, clock, monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    (warning,) = calls_with(redis_url, clock)
    assert "'redis' extra" in warning


def test_a_password_with_special_characters_works_when_encoded(tmp_path, clock):
    with redis_server(tmp_path, "--requirepass", "a/b@c") as server:
        url = f"redis://:a%2Fb%40c@127.0.0.1:{server.port}/3"
        assert calls_with(url, clock) == []
        assert len(list(open_store(url).records())) == 20


@pytest.fixture(scope="module")
def server_that_echoes(tmp_path_factory):
    """Without an AUTH command, a server quotes the password in its complaint."""
    options = ("--requirepass", "other", "--rename-command", "AUTH", "")
    with redis_server(tmp_path_factory.mktemp("echo"), *options) as server:
        yield server


@pytest.mark.parametrize(
    "form",
    [
        "redis://:{password}@{server}",
        "redis://user:{password}@{server}/1",
        "redis://{password}@{server}",
        "redis://{server}?password={password}",
        "redis://{server}?password=a@{password}",
        "redis://:{password}/x@{server}",
        "redis://:{password}#x@{server}",
        "redis://:x?{password}@{server}",
        "redis://:[{password}]@{server}",
        "redis://:{password}@{server}?no_such_option=1",
        "rediss://:{password}@{server}?socket_timeout=0.05",
    ],
)
def test_no_message_holds_the_password(server_that_echoes, clock, caplog, form):
    caplog.set_level(logging.DEBUG)
    url = form.format(password=PASSWORD, server=f"127.0.0.1:{server_that_echoes.port}")
    (warning,) = calls_with(url, clock)
    with pytest.raises(StoreError) as error:
        open_store(url).get(*NAME)
    trace = "".join(traceback.format_exception(error.value))
    assert PASSWORD not in warning + caplog.text + trace + label_of(url)


@pytest.mark.parametrize("start", ["redis:/", "redis:", "redis//", "reddis://", "REDIS://"])
@pytest.mark.parametrize("kind", [str, np.str_, str.encode])
def test_a_mistyped_url_is_refused_without_its_password(start, kind):
    with pytest.raises(hc.ArgumentError, match="redis:// URL") as error:
        hc.configure(store=kind(f"{start}:{PASSWORD}@127.0.0.1"))
    assert PASSWORD not in "".join(traceback.format_exception(error.value))
