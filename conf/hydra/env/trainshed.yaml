# @package _global_
# The keys of Hydra's own that apply here. The folders are blank, to show whether a file sets them.
hydra:
  mode: null  # MULTIRUN is the same as -m
  sweeper:
    params: null  # what to sweep, as in {lr: "1e-3,3e-4"}; the command's keys win
  run:
    dir: ""  # run_dir for a single run
  sweep:
    dir: ""  # run_dir for a sweep
    subdir: ""
