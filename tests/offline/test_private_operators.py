PRIVATE = """
    import sys

    from heurcache.model.catalogue import BUILT_INS
    from heurcache.ops.matmul.operator import MatmulDefinition, MatmulReference


    class Product(MatmulDefinition):
        always_named = ()


    def _product(a, b, *, transpose_a=False, transpose_b=False, out_dtype=None, out=None):
        pass


    BUILT_INS["heurcache.product"] = lambda: sys.modules[__name__]
    definition = Product("heurcache.product", _product, MatmulReference(), "heurcache.ops.matmul")
    product = definition.publish(_product)
"""
APP = """
    import numpy as np
    from private import product

    a = np.ones((4, 4), np.float32)
    print(product(a, a).sum(), product.explain(a, a).origin)
"""


def test_a_new_private_built_in_is_recorded_tuned_frozen_and_reported(shell):
    shell.write("private.py", PRIVATE)
    shell.write("app.py", APP)
    shell.python("app.py", record="work.jsonl")
    assert "transpose_a" not in (shell.folder / "work.jsonl").read_text()
    shell.run("tune work.jsonl --import private -o plan.json")
    shell.run("check plan.json work.jsonl --import private")
    served = shell.python("app.py", mode="frozen", plan="plan.json", on_miss="error")
    assert served.split() == ["64.0", "stored"]
    shell.run("report plan.json --workload work.jsonl --import private")
    page = (shell.folder / "report.html").read_text()
    assert "heurcache.product" in page
    assert "multiply-adds" in page

    shell.run("bench unknown --import private", code=2)
    known = shell.err.partition("known: ")[2]
    assert "matmul" in known
    assert "heurcache." not in known
