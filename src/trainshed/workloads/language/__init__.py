"""A small causal language model over a weighted mix of text and code."""
