"""How long threads have been ready to run with no processor free. Only Linux says."""

import glob

from ...model import machine


def waited(whole_process: bool) -> float:
    threads = glob.glob("/proc/self/task/*") if whole_process else ["/proc/thread-self"]
    statistics = (machine.read(f"{thread}/schedstat").split() for thread in threads)
    return sum(int(fields[1]) for fields in statistics if fields) * 1e-9
