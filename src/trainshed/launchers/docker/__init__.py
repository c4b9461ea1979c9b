"""`launcher=docker`: the worker runs in a container, and its supervisor on this machine."""
