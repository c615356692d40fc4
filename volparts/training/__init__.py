"""Training the cue network and the CRF on rendered scenes. The only package that imports Lightning."""
