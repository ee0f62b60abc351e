"""The template and the keeper, which start and end the processes of user code."""
