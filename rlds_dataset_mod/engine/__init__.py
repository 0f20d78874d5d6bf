"""Plans a job's tasks, runs them and publishes the result. Knows no format and no mod."""
