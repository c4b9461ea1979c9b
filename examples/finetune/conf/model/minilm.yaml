# @package _global_
# A BERT-like encoder from the Hugging Face hub, with a new classifier on top.
epochs: 3
monitor:
  metric: val/acc
  mode: max

model:
  _target_: finetune.TextClassifier
  name_or_path: sentence-transformers/all-MiniLM-L6-v2  # a hub id or a folder
  classes: 4  # labels in the data
  trained_layers: 2  # the lower layers stay as they are
  lr: 3.0e-4  # the peak learning rate
