"""Approximate parts for what the named ones leave unexplained, so that every object in view comes out whole."""
