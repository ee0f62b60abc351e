"""The toolsets that stand in for four older servers, with their names and replies."""
