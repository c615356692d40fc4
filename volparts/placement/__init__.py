"""From each detection's fits to one scene: objects, the ground, one scale, and relations."""
