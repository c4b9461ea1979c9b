# Choose where to train. This machine is the only choice.
defaults: [local]
