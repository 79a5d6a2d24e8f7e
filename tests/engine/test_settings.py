import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import threadpoolctl

import heurcache as hc
from heurcache.model import machine
from heurcache.model.settings import current
from support import python


def test_blocks_nest_over_the_process_settings_and_end():
    with hc.settings(mode="off", budget=1):
        with hc.settings(mode="tune"):
            hc.configure(precision="fast", budget=9)
            assert (current().mode, current().budget, current().precision) == ("tune", 1, "fast")
        assert current().mode == "off"
    assert (current().mode, current().budget) == ("auto", 9)


def test_a_block_holds_for_its_own_thread_or_task_only():
    async def under(mode):
        with hc.settings(mode=mode):
            await asyncio.sleep(0)
            return current().mode

    async def both():
        return await asyncio.gather(under("off"), under("tune"))

    assert asyncio.run(both()) == ["off", "tune"]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with hc.settings(mode="off"):
            assert pool.submit(lambda: current().mode).result() == "auto"


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"mode": "fast"}, "mode is 'fast'.*'heuristic'"),
        ({"threads": 0}, "threads is 0.*from 1"),
        ({"threads": 1.5}, "threads is 1.5"),
        ({"workspace_limit": -1}, "workspace_limit is -1"),
        ({"budget": float("nan")}, "budget is nan"),
        ({"reproducible": "maybe"}, "true or false"),
        ({"store": "http://user:secret@host"}, r"store is 'http://\.\.\.'"),
        ({"moed": "off"}, "no setting 'moed'.*mode"),
    ],
)
def test_a_bad_setting_is_named_and_changes_nothing(setting, message):
    with pytest.raises(hc.Error, match=message):
        hc.configure(precision="fast", **setting)
    assert current().precision == "default"


def test_the_environment_sets_defaults():
    code = """
        from heurcache.model.settings import current as c
        print(c().mode, c().workspace_limit, c().budget, c().reproducible, c().threads)
    """
    variables = {"MODE": " Frozen ", "WORKSPACE_LIMIT": "2MiB", "BUDGET": "250ms"}
    variables |= {"REPRODUCIBLE": "yes", "THREADS": "3"}
    output = python(code, **{f"HEURCACHE_{name}": value for name, value in variables.items()})
    assert output == "frozen 2097152 0.25 True 3"
    with pytest.raises(AssertionError, match="HEURCACHE_MODE is 'nope'"):
        python(code, HEURCACHE_MODE="nope")


def test_threadpoolctl_sees_and_limits_the_threads():
    hc.configure(threads=4)
    (info,) = [i for i in threadpoolctl.threadpool_info() if i["user_api"] == "heurcache"]
    assert info["num_threads"] == 4
    with threadpoolctl.threadpool_limits(2):
        assert current().threads == 2
    with hc.settings(threads=8):
        assert current().threads == 8


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity masks")
def test_an_affinity_mask_of_one_cpu_gives_one_thread():
    code = """
        import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        from heurcache.model.settings import current; print(current().threads)
    """
    assert python(code) == "1"


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/pod/app", {"pod/cpu.max": "100000 100000", "pod/app/cpu.max": "max 100000"}),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}),
    ],
)
def test_a_container_quota_of_one_cpu_gives_one_thread(tmp_path, monkeypatch, membership, files):
    for name, text in {**files, "own": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "_CGROUP_ROOT", str(tmp_path))
    monkeypatch.setattr(machine, "_OWN_CGROUPS", str(tmp_path / "own"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    assert machine.cpu_count() == 1


def test_importing_loads_nothing_heavy_and_touches_no_store(tmp_path):
    code = """
        import sys, heurcache
        print(*{"sqlite3", "rich", "torch", "pycuda", "heurcache.opkit"} & sys.modules.keys())
    """
    assert python(code, HEURCACHE_STORE=tmp_path / "store.sqlite") == ""
    assert not list(tmp_path.iterdir())
