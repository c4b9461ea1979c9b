"""A project laid out as lightning-hydra-template is. Tests copy it, and work in the copy."""
