"""Training the aspect database, the CRF's potentials and the rescoring."""
