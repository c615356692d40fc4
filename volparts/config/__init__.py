"""Typed settings, which need no torch. The files in configs/ give their defaults and explain them."""

from volparts.config.checks import check_choice, check_number, check_numbers
from volparts.config.settings import ADJUSTABLE, Settings

# These say where and how fast a command runs, and not what it makes.
CIRCUMSTANCES = ("output", "cache", "workers", "batch", "device", "backbone")

__all__ = ["ADJUSTABLE", "CIRCUMSTANCES", "Settings", "check_choice", "check_number", "check_numbers"]
