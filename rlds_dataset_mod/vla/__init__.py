"""The loader behind `openvla` and `openvla_oft`. Imports TensorFlow, to run the user's own functions."""
