"""Training the cue network, and caching its maps."""
