"""Recording: saving a path's version just before a step changes the path."""
