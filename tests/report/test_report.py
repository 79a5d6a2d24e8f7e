"""`heurcache report`: its figures, and its page as Chromium lays it out."""

import html
import json
import os
import re
import subprocess
from dataclasses import replace

import pytest

import heurcache as hc
from heurcache.cli import main
from heurcache.store import Outcome, open_store
from records import failed, record, timed
from servers import program, redis_server
from support import Doubler, ramp

HOSTILE = "</title></style><img id=injected src=x onerror='alert(1)'>\"&lt;" + "w" * 150

# The page is framed at two widths, since it has no script of its own to ask.
PROBE = """
const all = (root, selector) => [...root.querySelectorAll(selector)];
const box = element => element.getBoundingClientRect();
const inside = (a, b) => a.left >= b.left && a.right <= b.right && a.top >= b.top
    && a.bottom <= b.bottom;
const marks = svg => all(svg, ".mark").map(mark => ({
    tip: mark.textContent, x: box(mark).x + box(mark).width / 2, y: box(mark).y,
    inside: inside(box(mark), box(svg)), fill: getComputedStyle(mark).fill}));
onload = () => {
    const [page, narrow] = all(document, "iframe").map(frame => frame.contentDocument);
    const opened = all(page, "details[open]").length;
    for (const each of [page, narrow])
        all(each, "details:not([open]) summary").forEach(summary => summary.click());
    const found = {
        opened,
        text: page.body.innerText,
        foreign: all(page, "#injected, script, img, iframe, [src], [href]:not([href^='#'], link)")
            .length,
        deadLinks: all(page, "a").filter(a => !page.getElementById(a.hash.slice(1))).length,
        overflow: [page, narrow].map(
            each => each.documentElement.scrollWidth - each.documentElement.clientWidth),
        sections: Object.fromEntries(all(page, "section").map(section => [
            section.querySelector("h3").textContent, {
            text: section.innerText,
            balance: all(section, ".balance .bar").map(bar => box(bar).width),
            bars: all(section, "details").map(
                problem => all(problem, ".bar").map(bar => box(bar).width)),
            lanes: all(section, ".lanes > svg:not(.axis)").map(marks),
            planes: all(section, "figure > svg").map(marks),
            regions: all(section, ".region").map(region => ({
                name: region.textContent, left: box(region).left, right: box(region).right})),
            rejections: all(section, ".rejections tbody tr").map(
                row => all(row, "td").map(cell => cell.textContent)),
        }])),
    };
    document.body.innerHTML = "<pre></pre>";
    document.querySelector("pre").textContent = JSON.stringify(found);
};
"""


def in_chromium(page):
    source = html.escape(page.read_text(encoding="utf-8"))
    frames = "".join(f'<iframe width={width} srcdoc="{source}"></iframe>' for width in (1200, 375))
    harness = page.with_name("harness.html")
    harness.write_text(f"<meta charset=utf-8><script>{PROBE}</script>{frames}", encoding="utf-8")
    command = [
        program("chromium", "chromium-browser", "google-chrome"),
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        "--host-resolver-rules=MAP * ~NOTFOUND",
        *["--no-sandbox"] * (os.geteuid() == 0),  # It refuses to start as root otherwise.
        f"--user-data-dir={page.parent / 'profile'}",
        *("--dump-dom", harness.as_uri()),
    ]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120)
    found = re.search(r"<pre>(\{.*)</pre>", done.stdout, re.DOTALL)
    assert found, done.stderr
    return json.loads(html.unescape(found[1]))


def grid(rows, columns):
    """A problem that "tall" wins with many rows and "wide" with few, 1 ms against 4 ms."""
    winner, loser = ("tall", "wide") if rows > 10 else ("wide", "tall")
    outcomes = timed(winner, 1e-3), timed(loser, 2e-3), timed("reference", 4e-3, estimate=0.0)
    wrong = failed("sloppy", f"wrong result: result[{rows}] is 0.0, not {columns}.5")
    problem = f'{{"x":{{"shape":[{rows},{columns}],"dtype":"float32"}}}}'
    made = record(1, *outcomes, wrong, operator="grid", spent=0.3)
    return replace(made, problem=problem, sizes=(rows, columns))


GRID = [grid(rows, columns) for rows in (2, 8, 32, 128) for columns in (10, 100)]


def sample(size):
    """A real call's times, of which "steep" has the least below a size of 1,000."""
    times = {"steep": size * 1e-8, "reference": 1e-5 * (size / 1000) ** 0.2}
    outcomes = (timed(name, times[name]) for name in sorted(times, key=times.get))
    return replace(record(size, *outcomes, operator="learnt", spent=0.001), sampled=True)


def workload(path, operator, calls, *records):
    lines = [
        json.dumps({"operator": operator, "arguments": json.loads(each.problem), "calls": calls})
        for each in records
    ]
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    machine = json.dumps({"backend": "cpu", "cpu": HOSTILE})
    hostile = [
        replace(
            record(n, timed(HOSTILE, 0.0), failed(f"{HOSTILE}!", HOSTILE), identity=machine),
            operator=HOSTILE,
            problem=json.dumps({HOSTILE: [n, n * n], "text": "\ud800\0"}),
        )
        for n in range(5)
    ]
    unsearched = [Outcome(f"tiled[n={n}]", "1", "skipped", reason="not tried") for n in range(900)]
    spaces = [record(n + 1, timed(f"a{n}", 1.0), *unsearched, operator="space") for n in range(12)]
    samples = [sample(round(10 * 10 ** (step / 5))) for step in range(21)]
    hopeless = record(1, failed("only"), operator="hopeless")
    open_store(str(folder / "s.sqlite")).put([*GRID, *hostile, *spaces, hopeless, *samples])
    calls = workload(folder / "work.jsonl", "grid", 400, *GRID[:4])
    arguments = folder / "s.sqlite", "--workload", calls, "-o", folder / "r.html", "--limit", 10
    assert main(["report", *map(str, arguments)]) == 0
    return in_chromium(folder / "r.html")


def test_the_learnt_map_changes_winner_where_the_times_cross(page):
    section = page["sections"]["learnt"]
    regions = {region["name"]: region for region in section["regions"]}
    steep, flat = regions["steep"], regions["reference"]
    share = (steep["right"] - steep["left"]) / (flat["right"] - steep["left"])
    assert share == pytest.approx(0.5, abs=0.03)
    assert flat["left"] == pytest.approx(steep["right"], abs=1)
    assert re.search(r"if x.shape\[0\] < (9\d0|1,[01]00): steep", section["text"])
    assert "21 samples" in section["text"] and not section["bars"]


def test_bars_are_as_long_as_the_times(page):
    charts = page["sections"]["grid"]["bars"]
    assert len(charts) == 8
    for best, second, reference in charts:
        assert best > 50
        assert [second / best, reference / best] == pytest.approx([2, 4], rel=0.01)


def test_the_map_has_a_lane_for_each_winner_with_problems_placed_by_size(page):
    lanes = {lane[0]["tip"].split()[0]: lane for lane in page["sections"]["grid"]["lanes"]}
    assert {name: len(lane) for name, lane in lanes.items()} == {"tall": 4, "wide": 4}
    assert lanes["tall"][0]["fill"] != lanes["wide"][0]["fill"]
    marks = sorted(lanes["tall"] + lanes["wide"], key=lambda mark: mark["x"])
    shapes = [re.search(r"\[(\d+),(\d+)\]", mark["tip"]).groups() for mark in marks]
    assert [int(a) * int(b) for a, b in shapes] == [20, 80, 200, 320, 800, 1280, 3200, 12800]
    assert all(mark["inside"] for mark in marks)


def test_two_sizes_that_vary_get_a_plane(page):
    (plane,) = page["sections"]["grid"]["planes"]
    winners = [mark["tip"].split()[0] for mark in sorted(plane, key=lambda mark: mark["x"])]
    assert winners == ["wide"] * 4 + ["tall"] * 4
    heights = [{m["y"] for m in plane if f",{columns}]" in m["tip"]} for columns in (100, 10)]
    assert max(heights[0]) < min(heights[1])
    assert all(mark["inside"] for mark in plane)


def test_rejections_that_differ_only_in_figures_are_one_row(page):
    ((name, problems, reason),) = page["sections"]["grid"]["rejections"]
    assert (name, problems) == ("sloppy", "8")
    assert reason.startswith("wrong result")
    assert "nothing passed" in page["sections"]["hopeless"]["text"]


def test_time_saved_is_set_against_time_spent(page):
    section = page["sections"]["grid"]
    spent, saved = section["balance"]  # 8 × 0.3 s, and 4 × 400 × 3 ms.
    assert saved / spent == pytest.approx(2, rel=0.01)
    assert all(text in section["text"] for text in ("2.40 s", "4.80 s", "100 calls break even"))


def test_many_winners_candidates_and_problems_are_summed_up(page):
    section = page["sections"]["space"]
    assert [len(lane) for lane in section["lanes"]] == [1] * 7 + [5]
    assert section["rejections"] == [["tiled", "12", "not tried"]]
    assert "and 899 more" in section["text"] and "Not shown: 2 problems" in section["text"]
    assert page["opened"] == 3 + 3 + 3 + 1


def test_names_stay_text_and_the_page_refers_to_nothing_outside(page):
    assert (page["foreign"], page["deadLinks"]) == (0, 0)
    assert page["sections"][HOSTILE]["rejections"] == [[f"{HOSTILE}!", "5", HOSTILE]]
    assert f"cpu: {HOSTILE}" in page["text"]


def test_the_page_fits_a_wide_and_a_narrow_screen(page):
    assert page["overflow"] == [0, 0]


@pytest.fixture
def report(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def report(*arguments, code=0):
        assert main(["report", "--json", *map(str, arguments)]) == code
        return json.loads(capsys.readouterr().out)

    return report


def test_without_a_workload_it_gives_the_calls_to_break_even(store, report, tmp_path):
    open_store(str(store)).put(GRID)
    (machine,) = report()["machines"]
    assert (machine["seconds_saved"], machine["calls_to_break_even"]) == (None, 100)
    assert "breaks even after 100 calls" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_saving_is_against_the_untuned_choice_and_not_the_slowest(store, report):
    outcomes = timed("a", 1.0, estimate=9.0), timed("b", 1.5, estimate=1.0), timed("c", 50.0)
    open_store(str(store)).put([record(1, *outcomes, spent=5.0)])
    assert report()["machines"][0]["calls_to_break_even"] == 10


def test_calls_of_conv2d_count_for_conv_bias(store, report, tmp_path):
    with hc.settings(budget=0.01):
        hc.conv2d.tune(ramp(6, 6), ramp(3, 3))
    opened = open_store(str(store))
    (real,) = (each for each in opened.records() if each.operator == "conv_bias")
    opened.delete([real])
    opened.put([replace(real, outcomes=GRID[0].outcomes)])
    line = {"operator": "conv2d", "arguments": {"w": "float32[3,3]", "x": "float32[6,6]"}}
    (tmp_path / "w.jsonl").write_text(json.dumps(line | {"calls": 1000}) + "\n")
    assert report("--workload", "w.jsonl")["machines"][0]["seconds_saved"] == pytest.approx(3)


def test_a_sub_operators_tuning_is_counted_once(store, report, clock):
    inner = Doubler(clock, name="inner", fast=0.001).op
    outer = Doubler(clock, name="outer").op
    outer.algorithm(name="nested", children=lambda x: [inner.problem(x)])(lambda x: inner(x))
    with hc.settings(mode="tune"):
        outer.tune(ramp(8))
    (machine,) = report()["machines"]
    assert machine["operators"].keys() == {"inner", "outer"}
    assert machine["seconds_tuning"] == pytest.approx(clock.now)


def test_an_empty_store_gives_a_page_that_says_so(store, report, tmp_path):
    assert report()["machines"] == []
    assert "Nothing has been measured" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert not store.exists()


def test_it_refuses_to_overwrite_its_input(store, report):
    open_store(str(store)).put(GRID)
    assert "also an input" in report("-o", store, code=2)["error"]
    assert len(list(open_store(str(store)).records())) == 8


def test_the_page_names_a_redis_store_without_its_password(report, tmp_path):
    with redis_server(tmp_path, "--requirepass", "swordfish") as server:
        url = server.url.replace("//", "//:swordfish@")
        open_store(url).put(GRID)
        assert report("--store", url)["machines"][0]["problems"] == 8
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert server.url in text and "swordfish" not in text
