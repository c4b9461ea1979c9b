"""Tensor maths that several networks share."""
