# Labelled texts.
_target_: finetune.Texts
path: null  # a CSV file with `text` and `label`; null takes docstrings of Python's own packages
name_or_path: ${model.name_or_path}
tokens: 32  # longer texts are cut
batch_size: 32  # texts for each device
