"""Agents that learn when to be short, flat or long."""
