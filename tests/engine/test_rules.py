"""What `explain` and `rules` say of a learnt family."""

import scipy.sparse

import heurcache as hc
from families import POOL, crossing, log_uniform, loss
from support import Doubler, candidates, ramp


def test_a_guess_names_the_measurements_that_it_rests_on(clock):
    double = crossing(clock)
    for size in (31, 201, 2501, 20_001):
        double.op.tune(POOL[:size])
    report = double.op.explain(POOL[:3000])
    assert report.based_on[0] == "double(x=float32[2501]): bulk 11.5 ms, reference 25 ms"
    assert report.based_on[0] in str(report)
    assert "no check" in candidates(double.op.explain(POOL[:30_000]))["bulk"].note


def test_rules_print_as_thresholds_in_a_second_process_too(clock, store):
    assert "nothing has been measured" in crossing(clock).op.rules()
    loss(crossing(clock), log_uniform(2000))
    *_, below, above = repr(crossing(clock).op.rules()).splitlines()
    condition, bound, winner = below.replace(":", " <").split(" < ")
    assert (condition.strip(), winner, above.strip()) == (
        "if x.shape[0]",
        "reference",
        "else: bulk",
    )
    assert 750 <= int(bound.replace(",", "")) <= 1300


def test_the_rules_of_a_forwarding_operator_are_its_childs():
    hc.configure(budget=0.01)
    hc.conv2d.tune(ramp(1, 1, 6, 6), ramp(1, 1, 3, 3))
    assert "1 measured" in hc.conv2d.rules()


def test_rules_name_the_sizes_of_a_sparse_matrix(clock):
    double = Doubler(clock, fast=0.001)
    for size in (10, 30):
        double.op.tune(scipy.sparse.eye_array(size, size + 1, k=size // 4, format="csr"))
    assert "x.shape[1] from 11 to 31; x.nnz from 9 to 24" in double.op.rules()


def test_rules_name_the_winner_of_a_family_without_sizes(clock):
    op = hc.operator(name="sizeless")(lambda x: clock.spend(0.002) or 1)
    op.algorithm(name="fast")(lambda x: 1)
    op.tune(1.5)
    assert str(op.rules()).split()[-1] == "fast"
