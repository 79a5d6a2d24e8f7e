"""A network as built-in operators on shapes, apart from any framework.

A front end makes `nodes` with the functions of `build`, and hands the results to `Network`. That
rewrites them (`patterns`, `folding`, `fusion`), settles their types (`precision`) and gives each a
`Layer`. For each layout of the inputs it then picks memory orders (`layout`), plans one arena
(`arena`) and runs the steps as a native sequence (`schedule`). `operators` has all that these
passes know of each built-in.
"""
