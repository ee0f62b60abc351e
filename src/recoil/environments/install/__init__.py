"""Installing and removing packages."""
