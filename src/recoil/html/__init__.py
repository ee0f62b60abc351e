"""Sessions as HTML: the self-contained report, and the parts that the live page shares with it."""
