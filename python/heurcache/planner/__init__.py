"""Turns a problem into a choice. It knows no particular operator.

`constraints` says which candidates may serve, `choose` picks one without measuring, and `tuner`
measures. `memory` holds what a process has learnt, `knowledge` what its stores have, and `explain`
sets it all out in a report. `recorder` counts calls into a workload.
"""
