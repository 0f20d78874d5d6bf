"""Plans a job, runs its tasks, and publishes the result."""
