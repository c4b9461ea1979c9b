# With -m: let Optuna choose each trial from the ranges given, or from the model's own.
name: optuna
trials: 20  # how many the sweep's folder holds in the end; raise it to search on
prune_after: 3  # validations before a trial that trails the median is stopped; null for never
seed: 0  # fixes the proposals
