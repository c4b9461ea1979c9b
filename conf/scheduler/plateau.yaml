# Cut the learning rate when the monitored metric stops improving.
name: plateau
warmup_steps: null  # steps over which the rate rises to lr; null is 0, or 20 for lm
factor: 0.5  # multiplies the learning rate on a plateau
patience: 2  # validations without a new best that make a plateau
