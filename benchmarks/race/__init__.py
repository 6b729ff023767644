"""The parts of speed.py.

workloads, programs  what is timed
systems, peers       what it is timed on
entrant              the process in which one system runs workloads and checks their results
contest              drives the entrants by turns
startup              times a new Python
figures              the measurements, and the ratios between them
tables, chart        what is made of them
"""
