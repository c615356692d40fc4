"""Reading and writing photos, manifests, results and checkpoints."""
