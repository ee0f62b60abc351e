"""The live page that `recoil ui` serves.

It reads event logs and file histories from disk. It contacts a runtime only to list its sessions,
to mask secrets and to send it commands. `app.py` has the table of routes.
"""
