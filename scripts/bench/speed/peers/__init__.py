"""The other side of each case.

A module gives `train(trial, watch, **settings)`, which trains until `watch` has seen enough. One
with settings also gives `start(trial)`: those from which the search for the fastest begins.
"""
