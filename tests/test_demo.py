import json

import pytest

import heurcache as hc
from heurcache.cli import main


@pytest.fixture
def demo(capsys):
    hc.configure(budget=0.01, threads=1)

    def run(*arguments):
        hc.cache_clear()
        assert main(["demo", "--size", "16", *arguments]) == 0
        return capsys.readouterr()

    return run


def test_a_second_run_takes_the_same_choices_from_the_store(demo, store):
    first = json.loads(demo("--json").out)
    assert first["measured"] == len(first["shapes"]) == 11
    assert sum(shape["layers"] for shape in first["shapes"]) == 20

    second = demo()
    assert hc.conv_bias.cache_info().tunings == hc.matmul.cache_info().tunings == 0
    assert "Measured no candidates" in second.out
    assert "11/11" in second.err
    for shape in first["shapes"]:
        (line,) = (
            line for line in second.out.splitlines() if line.startswith(shape["layer"] + " ")
        )
        assert shape["choice"] in line
        assert line.endswith("x")


def test_a_wrong_batch_is_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["demo", "--batch", "0"])
    assert "'0' is not an integer from 1" in capsys.readouterr().err
