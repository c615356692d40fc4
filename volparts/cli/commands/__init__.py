"""One module for each command. Its `run` checks the call before it imports anything slow."""
