"""Many photos at once: worker processes, and what each command does with a batch."""
