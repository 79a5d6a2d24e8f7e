"""What one thread reads stays whole while another learns."""

import itertools
import sys

from families import POOL, crossing
from heurcache.planner.state import state_of
from support import Doubler


def test_verdicts_in_hand_do_not_change_when_another_algorithm_passes(clock):
    double = Doubler(clock, fast=0.001)
    double.op.algorithm(name="later", when=lambda x: x.size > 31)(lambda x: x + x)
    double.op.tune(POOL[:31])
    (rankings,) = state_of(double.op._definition).rankings.values()
    in_hand = rankings.verdicts()
    before = dict(in_hand)
    double.op.tune(POOL[:33])
    assert in_hand == before != rankings.verdicts()


def test_rules_are_read_while_sizes_are_learnt_between_any_two_lines(clock):
    double, sizes = crossing(clock), itertools.count(31, 2)
    for size in itertools.islice(sizes, 3):
        double.op.tune(POOL[:size])

    def learn(frame, event, _):
        if frame.f_code.co_filename.endswith("rankings.py"):
            if (size := next(sizes)) < 400:
                double.op.tune(POOL[:size])
            return learn

    tracer = sys.gettrace()
    sys.settrace(learn)
    try:
        rules = double.op.rules()
    finally:
        sys.settrace(tracer)
    assert "reference" in rules and next(sizes) > 60
