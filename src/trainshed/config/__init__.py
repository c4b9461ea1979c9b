"""The typed run config, how Hydra composes it, and its error messages."""
