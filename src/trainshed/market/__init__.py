"""Bars, futures, features and splits."""
