"""`launcher=cluster`: one model on several machines, each reached by ssh."""
