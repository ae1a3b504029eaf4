"""The jobs that the commands run. This imports nothing, so each job loads only what it needs."""
