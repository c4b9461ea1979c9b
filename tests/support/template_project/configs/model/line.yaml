_target_: src.parts.Line
optimizer: {_target_: torch.optim.Adam, _partial_: true, lr: 0.05}
name_or_path: someone/bert-tiny
drop_path: 0
weights: {0: 1.0}
