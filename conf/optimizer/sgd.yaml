# Gradient descent with momentum. It needs a higher lr than the models' defaults.
name: sgd
momentum: 0.9  # 0 turns it off
nesterov: false  # Nesterov's form of momentum
