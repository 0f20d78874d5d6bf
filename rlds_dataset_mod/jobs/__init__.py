"""Each module turns one kind of request into a Job for the engine."""
