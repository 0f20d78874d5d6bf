"""Commands that look at a dataset or a job and write no dataset."""
