APP = """
    import numpy as np
    import heurcache as hc

    signal, volume = np.ones((2, 2, 9), np.float32), np.ones((2, 2, 3, 3, 3), np.float32)
    for operator, x in ((hc.conv1d, signal), (hc.conv_transpose3d, volume)):
        arguments = {"x": x, "w": x, "stride": 2, "activation": ("leaky_relu", 0.1)}
        print(round(operator(**arguments).sum()), operator.explain(**arguments).origin)
"""


def test_convolutions_of_other_ranks_are_recorded_tuned_and_frozen(shell):
    shell.write("app.py", APP)
    shell.python("app.py", record="work.jsonl")
    shell.run("tune work.jsonl -o plan.json")
    served = shell.python("app.py", mode="frozen", plan="plan.json", on_miss="error")
    assert served.split() == ["72", "stored", str(8 * 27 * 27), "stored"]
