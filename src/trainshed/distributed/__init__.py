"""Training on unequal nodes: rounds, averaging and the elastic agent."""
