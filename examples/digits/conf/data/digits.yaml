# The 1,797 handwritten digits that come with scikit-learn.
_target_: digits.Digits
batch_size: auto  # the hardware profile's, or a number for each device
