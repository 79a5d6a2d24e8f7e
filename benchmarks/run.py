"""Runs the CPU benchmarks in turn, and ends with every bar. Name some, or none for all."""

import subprocess
import sys
from pathlib import Path

SCRIPTS = [
    *("dispatch", "chooser", "learning", "resnet18_layers", "conv_layers", "filters", "matmul"),
    *("int8_conv", "narrow_types", "vendor", "conv_ranks", "linear_filter", "scaling", "models"),
    *("new_shapes", "fusions", "stores"),
]

if __name__ == "__main__":
    bars, failed = [], False
    for name in sys.argv[1:] or SCRIPTS:
        print(f"\n== {name}", flush=True)
        command = [sys.executable, "-u", Path(__file__).with_name(f"{name}.py")]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            for line in process.stdout:
                print(line, end="", flush=True)
                if line.startswith(("met ", "MISSED")):
                    bars.append(line)
        failed |= process.returncode != 0
    print("\n== bars\n", *bars, sep="", end="")
    sys.exit(failed or any(bar.startswith("MISSED") for bar in bars))
