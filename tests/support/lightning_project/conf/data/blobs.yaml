_target_: tests.support.lightning_project.modules.Blobs
batch_size: 8
kind: map  # an argument, though our own data has such a key
folds: 3
val_loaders: 1
