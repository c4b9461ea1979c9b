# The module of the `lightning` cases.
_target_: speed.project.Classifier
network: cnn
