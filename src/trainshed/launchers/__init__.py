"""Plans for starting a worker, and the supervisor that carries them out."""
