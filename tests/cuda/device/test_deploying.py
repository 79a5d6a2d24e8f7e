import json
from pathlib import Path

from heurcache.store.plan_file import read_plan
from support import python

KERNELS = """
import heurcache as hc

@hc.operator
def copied(a):
    from pycuda.gpuarray import GPUArray
    from cuda_support.gpu import get, put

    assert type(a) is GPUArray
    return put(get(a))
"""
APP = """
import heurcache as hc
from cuda_support.gpu import put, whole_numbers
from kernels import copied

a, w = whole_numbers(8, 8), whole_numbers(2, 2, 1, 1)
calls = [
    ({}, hc.matmul, put(a), put(a)),
    ({"device": "cuda"}, hc.matmul, a, a),
    ({}, hc.Conv2d(put(w)), put(whole_numbers(1, 2, 4, 4))),
    ({}, copied, put(a.T)),
]
for settings, op, *arguments in calls:
    with hc.settings(**settings):
        op(*arguments)
        print(op.explain(*arguments).origin)
hc.configure(on_miss="predict")
print(hc.matmul(a, a).sum() == (a @ a).sum())
"""


def test_gpu_problems_are_recorded_tuned_and_frozen(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    work, plan = tmp_path / "work.jsonl", tmp_path / "plan.json"
    folders = f"import sys; sys.path[:0] = {[str(tmp_path), str(Path(__file__).parents[1])]}\n"
    command = folders + "from heurcache.cli import main; sys.exit(main())"

    python(folders + APP, HEURCACHE_RECORD=work, HEURCACHE_MODE="heuristic")
    # Without the last call, the plan has only the GPU, which must not hinder calls on the CPU.
    work.write_text("".join(work.read_text().splitlines(keepends=True)[:4]))
    python(command, "tune", work, "--import", "kernels", "-o", plan)
    filed = {(json.loads(r.identity)["backend"], r.operator) for r in read_plan(plan)}
    assert filed == {("cuda", name) for name in ("conv_bias", "matmul", "kernels.copied")}

    deployed = {"HEURCACHE_PLAN": plan, "HEURCACHE_MODE": "frozen", "HEURCACHE_ON_MISS": "error"}
    assert python(folders + APP, **deployed).split() == ["stored"] * 4 + ["True"]
    assert "is current" in python(command, "check", plan, work, "--import", "kernels")
    assert "is current" in python(command, "check", plan, "--import", "kernels")
