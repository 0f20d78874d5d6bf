"""The functions that users call. Each plans a job, and then runs it or tries it out."""
