"""Training the curvature network and the surface labeller."""
