"""Going back: a plan with no effect, then its preparation, then the commit."""
