import enum
import json
import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import heurcache as hc
from heurcache.offline.problems import pose, stored_name
from heurcache.store import workload
from heurcache.store.workload import Entry, read_workload
from saved_files import SAVED_AS, damaged_json, spliced

FIXTURE = Path(__file__).parents[1] / "fixtures" / "workload-format-1.jsonl"
LINE = '{"operator": "matmul", "arguments": {"a": "float32[2,3]", "b": "float32[3,4]"}, "calls": 5}'


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "work.jsonl"

    def read(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_workload(path)

    return read


def test_format_1_opens_whole():
    lines = [json.loads(line) for line in FIXTURE.read_text().splitlines()]
    lines[0]["arguments"] |= {
        "x": {"shape": [1, 8, 16, 16], "dtype": "float32"},
        "w": {"shape": [8, 8, 3, 3], "dtype": "float32"},
    }
    lines[3]["arguments"]["label"] = "int8[2]"
    assert read_workload(FIXTURE) == [
        Entry(e["operator"], e["arguments"], e["calls"], e.get("seconds"), e.get("settings", {}))
        for e in lines
    ]


@pytest.mark.parametrize("saved", SAVED_AS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, saved):
    assert read(SAVED_AS[saved](FIXTURE.read_text())) == read_workload(FIXTURE)


def test_a_typed_line_names_the_problem_of_the_real_call(read):
    (entry,) = read(
        '{" Operator": " Conv2d ", "calls": " 12 ", "arguments": {"padding": " Same ", "flip":'
        ' "TRUE", "w": {"shape": ["8", 8.0, 3, 3], "dtype": " Float32"}, "x": " F l",'
        ' "layout": "nchw", "stride": [1, 2]}}'.replace("F l", "Float32 [1, 8, 16, 16] ")
    )
    x, w = np.empty((1, 8, 16, 16), "f4"), np.empty((8, 8, 3, 3), "f4")
    real = hc.conv_bias.problem(x, w, padding="same", flip=True, stride=(1, 2))
    assert (stored_name(entry), entry.calls) == (("conv_bias", real.text), 12)


def test_lines_of_one_problem_add_up(read):
    timed = LINE.replace("5}", '7, "seconds": 0.5}')
    other = LINE.replace("5}", '1, "settings": {"threads": 3.0}}')
    first, second = read("\n".join([LINE, other, "\ufeff" + timed]))
    assert (first.calls, first.seconds, second.calls) == (12, 0.5, 1)


def test_a_last_line_cut_anywhere_is_skipped_with_a_warning(read):
    for line in FIXTURE.read_text().splitlines()[1:]:
        for length in range(1, len(line), 3):
            with pytest.warns(hc.HeurcacheWarning, match="work.jsonl, line 2: .*half written"):
                assert len(read(f"{LINE}\n{line[:length]}")) == 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (LINE[:30] + "\n" + LINE, "bad JSON"),
        (LINE.replace('"', "'"), "column 2: bad JSON"),
        ("[1, 2]", "expected an object"),
        (LINE.replace("5}", "-5}"), "calls: found -5"),
        (LINE.replace("5}", "true}"), "calls: found True"),
        (LINE.replace("5}", "9" * 5000 + "}"), "too many digits"),
        (LINE.replace("calls", "count"), "count: no such key"),
        (LINE.replace("5}", '5, "calls": 6}'), "appears twice"),
        (LINE.replace("5}", '5, "format": 2, "new": 1}'), "reads up to 1; upgrade"),
        (LINE.replace("5}", '5, "settings": {"threads": 0}}'), "threads is 0"),
        (LINE.replace("5}", '5, "settings": {"store": "x"}}'), "settings.store: no such key"),
        (LINE.replace("float32[2", "float33[2"), "arguments.a.dtype: found 'float33'"),
        (LINE.replace("[2,", "[-2,"), "arguments.a.shape: found '-2'"),
        ('{"operator": "f"}', '"arguments" is missing'),
        (LINE.replace('"float32[2,3]"', "[" * 200 + "]" * 200), "nested deeper than the limit"),
        pytest.param("[" * 500_000, "nested deeper than the limit", id="deep"),
        pytest.param(" " * (2 << 20), "longer than the limit of 1 MiB", id="long"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_line_is_reported_with_file_line_and_cause(read, line, cause):
    with pytest.raises(hc.FileFormatError, match=f"work.jsonl, line 3.*{re.escape(cause)}"):
        read(f"{LINE}\r\n\r\n{line}")


def test_bytes_that_are_not_text_are_reported_with_their_line(read):
    with pytest.raises(hc.FileFormatError, match="line 2: not text"):
        read(LINE.encode() + b"\n\xff\xfe\n")


def test_files_past_the_limits_are_refused_unread(read, tmp_path):
    with open(tmp_path / "large", "wb") as file:
        file.truncate(workload.MAX_BYTES + 1)
    with pytest.raises(hc.FileFormatError, match="larger than the limit of 64 MiB"):
        read_workload(tmp_path / "large")
    with pytest.raises(hc.FileFormatError, match="more lines than the limit"):
        read("\n" * workload.MAX_LINES + LINE)


def test_a_module_that_a_file_names_is_not_imported(shell, monkeypatch):
    shell.write("named.py", "open('ran', 'w')")
    monkeypatch.syspath_prepend(shell.folder)
    hc.operator(name="known")(lambda a: a)
    values = [{tag: "named.Thing.X"} for tag in ("type", "class", "enum", "repr")]
    values.append({"shape": [2], "kind": "named.Thing"})
    for line in [("named.f", {}), *(("known", {"a": value}) for value in values)]:
        (entry,) = read_workload(shell.workload(line))
        try:
            assert "named.Thing" in pose(entry).text
        except hc.ArgumentError as error:
            assert "--import" in str(error)
    assert "named" not in sys.modules
    assert not (shell.folder / "ran").exists()


class Edge(enum.Flag):
    WRAP = 1
    CLAMP = 2


@st.composite
def arrays(draw):
    dtype = draw(st.sampled_from(["f4", "f2", "i1", "?", "c16", ">f8", "U3", "M8[s]", "i2,f4"]))
    array = np.zeros(draw(st.lists(st.integers(0, 4), max_size=4)), dtype)
    views = [array, array.T, array[..., None], np.broadcast_to(array, (2, *array.shape))]
    return draw(st.sampled_from([*views, array.reshape(-1)[::-2], array.reshape(-1)[1:]]))


_SPECIAL = [Edge.WRAP, Edge.WRAP | Edge.CLAMP, np.float32, int, np.dtype("i2"), np.int16(3), 1j]
_SPECIAL += [np.True_, "float32[2]", " x ", b"x", frozenset({1, "a"}), np.float32(2), len]
_LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
VALUES = st.recursive(
    _LEAVES | st.sampled_from(_SPECIAL),
    lambda inner: st.lists(inner, max_size=3) | st.lists(inner, max_size=3).map(tuple),
    max_leaves=5,
)


@hc.operator(name="anything", key={"by_value": lambda value: value, "skipped": None})
def anything(plain, by_value, skipped, *rest, **named):
    pass


@settings(max_examples=100, deadline=None, database=None)
@given(VALUES | arrays(), VALUES, st.lists(arrays(), max_size=2), VALUES)
def test_every_call_comes_back_from_its_line_under_the_same_name(read, plain, keyed, rest, named):
    real = anything.problem(plain, keyed, object(), *rest, list=named, shape=1)
    written = Entry("anything", real.to_json(), 3, 0.25, {"threads": 2})
    (entry,) = read(written.line())
    assert replace(entry, arguments={}) == replace(written, arguments={})
    assert pose(entry).text == real.text


_LINES = FIXTURE.read_text().splitlines()


@pytest.mark.filterwarnings("ignore::heurcache.HeurcacheWarning")
@settings(max_examples=100, deadline=None, database=None)
@given(spliced(FIXTURE.read_bytes()) | st.sampled_from(_LINES).flatmap(damaged_json))
def test_a_damaged_file_is_read_or_refused_with_its_line(read, content):
    try:
        entries = read(content)
    except hc.FileFormatError as error:
        assert re.search(r"work\.jsonl, line \d", str(error))
    else:
        again = read("".join(entry.line() for entry in entries))
        assert [entry.name for entry in again] == [entry.name for entry in entries]
