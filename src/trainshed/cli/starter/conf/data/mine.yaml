# Points on spirals, generated as it starts.
_target_: project.Spirals
batch_size: auto  # the hardware profile's, or a number for each device
classes: 3  # spirals
points: 3000  # in all splits together
noise: 0.05  # how far points stray from their spiral
