"""How long threads have been ready to run with no processor free. Only Linux says."""

from ...model import machine


def waited(whole_process: bool) -> float:
    threads = (
        [f"self/task/{id}" for id in machine.own_threads()] if whole_process else ["thread-self"]
    )
    statistics = (machine.read(f"/proc/{thread}/schedstat").split() for thread in threads)
    return sum(int(fields[1]) for fields in statistics if fields) * 1e-9
