"""Quantile forecasts from windows of a time series."""
