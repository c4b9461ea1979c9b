# Keep the learning rate at lr.
name: constant
warmup_steps: null  # steps over which the rate rises to lr; null is 0, or 20 for lm
