"""A pipeline and a sink, as a Job for the engine."""
