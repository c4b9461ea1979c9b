# Raise the learning rate from a 25th of lr to lr, then lower it to almost nothing.
name: onecycle
warmup_steps: null  # steps over which it rises; null is 30% of the budget
