"""Tuning away from the program that poses the problems.

`problems` turns a workload's entry back into a problem, and `inputs` makes arguments for it.
`isolation` has it measured by a `worker` process, in the order and time that `schedule` gives.
`audit` compares stored rankings with today's algorithms.
"""
