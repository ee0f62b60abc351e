"""Every way back: undo, restore, redo, replace and revert.

Each makes a plan, which has no effect, prepares all that can fail, and only then commits.
"""
