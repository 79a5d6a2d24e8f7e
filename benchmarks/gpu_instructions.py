"""What the compiler makes of some CUDA kernels: registers, spills and the instructions of loops.

    python benchmarks/gpu_instructions.py [--architecture sm_90] [row ...]

These are counts, and not speeds. It needs no GPU: only `nvcc`, and `nvdisasm` from the toolkit or
from `pip install nvidia-cuda-nvdisasm`.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import table

from heurcache.backends.cuda import compiler, toolkit
from heurcache.opkit.cuda import tiles
from heurcache.ops.conv.cuda import depthwise

HALF, HALVES = tiles.TENSOR[0], "Half, Half, Half"

# Each kernel, and the instruction that does its main loop's arithmetic.
KERNELS = {
    "float16": (HALF.instance("128x128", wide_b=True, unfold=False), "HMMA"),
    "float16_conv": (HALF.instance("128x128", wide_b=False, unfold=True), "HMMA"),
    "split_tf32": (tiles.SPLIT_TF32[0].instance("128x64", wide_b=False, unfold=False), "HMMA"),
    "depthwise": (depthwise.instance(HALVES, 3), "FFMA"),
    "depthwise_sliding": (depthwise.sliding_instance("Half", 1), "FFMA"),
}


def output_of(program: str, *arguments: object) -> str:
    path = toolkit.find_program(program) or sys.exit(f"{program} was not found")
    command = [path, *map(str, arguments)]
    return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)


def loops(listing: str) -> list[list[str]]:
    """Return the opcodes between each backward branch and its target, the shortest first."""
    opcodes, labels, found = [], {}, []
    for line in listing.splitlines():
        if label := re.match(r"(\.L_\w+):", line):
            labels[label[1]] = len(opcodes)
        elif instruction := re.search(r"/\*\w{4,}\*/\s+(?:@!?\w+\s+)?(\w+)", line):
            opcodes.append(instruction[1])
            if (target := re.search(r"BRA.*(\.L_\w+)", line)) and target[1] in labels:
                found.append(opcodes[labels[target[1]] :])
    return sorted(found, key=len)


def counts(instance: compiler.Instance, arithmetic: str, architecture: str) -> list[object]:
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "kernel.cu"), Path(folder, "kernel.cubin")
        source.write_text(compiler.template_source(instance.template) + instance.entry)
        options = "--std=c++17", "--cubin", "-arch", architecture, "-Xptxas", "-v"
        log = output_of("nvcc", *options, source, "-o", cubin)
        found = loops(output_of("nvdisasm", "--print-code", cubin))
    main = next(loop for loop in found if arithmetic in loop)
    between = "".join(" " if opcode == arithmetic else "x" for opcode in main).split()
    epilogue = next((loop for loop in found if "STG" in loop and arithmetic not in loop), None)
    return [
        re.findall(r"Used (\d+) registers", log)[0],
        sum(map(int, re.findall(r"(\d+) bytes spill stores", log))),
        len(main),
        f"{main.count(arithmetic)} {arithmetic}",
        max(map(len, between)),
        len(epilogue) if epilogue else "-",
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rows", nargs="*", metavar="row", help=", ".join(KERNELS))
    parser.add_argument("--architecture", default="sm_90")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(KERNELS):
        parser.error(f"no row {', '.join(sorted(unknown))}; there are {', '.join(KERNELS)}")
    print(f"Static counts for {arguments.architecture}, which are not speeds")
    table(
        ["kernel", "registers", "spilled", "main loop", "arithmetic", "longest gap", "epilogue"],
        [[n, *counts(*KERNELS[n], arguments.architecture)] for n in arguments.rows or KERNELS],
    )
