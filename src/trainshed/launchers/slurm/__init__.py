"""`launcher=slurm`: the supervisor and the worker run in a batch job, on a shared file system."""
