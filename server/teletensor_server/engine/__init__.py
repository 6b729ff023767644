"""Runs batches and functions, on threads that users share and in memory that is counted.

Threads     `workers` run `jobs`, which take turns under the `pacer`
A batch     the `interpreter` reads its records, which name `numbered` ops. `brief`, `shortcuts` and
            `together` are quicker ways through them, and `variables` opens shared inputs. The
            `stopwatch` times it on request
An op       `steps` prepares it, and `memory` counts what it allocates
A function  `programs` links it, `runs` merges its small ops, and `frames` runs it
"""
