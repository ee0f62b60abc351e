"""The code that runs inside the user's interpreter.

It is a guest there: standard library only, Python 3.9 and up, relative imports, and few imports
at start, because every loaded module makes each checkpoint slower. `boot.py` loads it, and gives it
stand-ins for `typing` and `collections.abc` whose names serve only in annotations.
"""
