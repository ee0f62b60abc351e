"""Recording by comparison: finding a step's changes afterwards, where no call can be stopped.

A baseline holds the version and the contents of every path in the project. A comparison lists the
project, turns each difference into an entry, and brings the baseline up to date. A window says
which differences are a step's; the others are the user's, and are not recorded.

`Comparison` in `comparison.py` is the interface. `steps.py` uses it for cells and jobs, and
`recoil.hooks` for a client's own tools.
"""
