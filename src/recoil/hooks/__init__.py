"""Recording what a client's own shell and editing tools do to a project.

A client runs `recoil hook` before and after each call. That command (`command.py`) passes the event
to a background process (`service.py`), which compares the project with its baseline (`project.py`).
"""
