"""The files of forks: keeping them apart, listing their changes, storing and adopting them."""
