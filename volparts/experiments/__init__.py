"""Training, evaluation and the tables of sweeps."""
