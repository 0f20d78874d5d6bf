"""A dataset as an array of steps: the step index, samples, mixtures and augmentation. Needs no torch."""
