"""Messages between a guest process and the server, and their limits."""
