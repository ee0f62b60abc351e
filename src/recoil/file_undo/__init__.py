"""Undo for files: a history of the versions that paths have had, and the way back to them.

`record/` notes each path's version just before a step changes it. `store/` keeps those versions on
disk. `restore/` plans, prepares and commits a way back. `FileHistory` in `history.py` is the
interface for readers, and `FileWatch` in `watch.py` the one for a running server.
"""
