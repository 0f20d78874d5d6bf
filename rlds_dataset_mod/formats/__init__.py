"""The file formats of datasets, behind the Source and Sink interfaces."""
