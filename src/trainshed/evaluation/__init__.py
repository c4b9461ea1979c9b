"""The estimates, tests and verdicts that all workloads share."""
