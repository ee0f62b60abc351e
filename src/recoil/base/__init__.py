"""Small parts that every layer uses: paths, safe file access and limits."""
