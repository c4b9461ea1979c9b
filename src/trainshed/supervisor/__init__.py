"""One run on this machine: `claim()` locks its folder; `supervise()` starts, watches and stops its
worker.
"""
