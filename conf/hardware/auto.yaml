# Whatever this machine has.
name: auto
tier: auto  # the column of the model's batch sizes: cpu, low, medium, high, max or auto
card: null  # words in the name of the GPU that the profile is for
memory_gb: null  # that card's memory; launcher=auto takes any GPU with as much
devices: 1  # processes that train together, one for each GPU
precision: auto  # 32-true, bf16-mixed, 16-mixed, or auto: what suits the GPU, and 32-true on a CPU
nccl: auto  # default, ethernet, consumer, safe, or auto for what suits the card
threads: auto  # CPU threads for each process
compile: false  # torch.compile, or CUDA graphs for the CfC and the agents
strict: false  # refuse to train on other hardware than the profile names
measured: {}  # what auto means for each model's batch sizes; `trainshed hardware --measure` writes it
