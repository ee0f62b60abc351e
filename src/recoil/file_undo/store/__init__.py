"""The file history on disk: journals, an SQLite index, and packs of chunks."""
