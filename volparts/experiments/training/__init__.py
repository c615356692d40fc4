"""Training the cue network, the part CRF and the surface labeller. The only package that imports Lightning."""
