"""Turns a problem into a plan. It knows no particular operator.

`constraints` says which candidates may serve, `choose` picks one without measuring, and `guess`
orders them where there is no ranking. `due` says what is left to measure of a problem, `pacing`
when, and `tuner` does it; `watching` goes on afterwards. `sampling` learns a `family` from real
calls. `state` holds what a process has learnt, `rankings` what its stores and `hints` have, and
`explain` sets it all out in a report.
"""
