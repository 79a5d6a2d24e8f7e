"""What every built-in operator is made of.

A `definition` validates a problem into a `task`, whose operands have roles. Each `algorithm` says
how it wants those operands, and makes a kernel for that. `runner` and `host` lead from the caller's
arguments to the kernel's, and `trials` times and checks the result. So no algorithm deals with
layouts, promotion or kinds of array. `contraction/` adds what convolution and matmul share.
"""
