# A generated regression problem.
_target_: tests.support.toy.ToyData
kind: toy
path: null  # a text file that holds the data's seed
rows: 200
