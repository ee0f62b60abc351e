"""Starting, watching and ending the processes that run the user's code."""
