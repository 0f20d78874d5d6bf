"""Episodes that a Python program hands over, and the schema inference that HDF5 shares with them."""
