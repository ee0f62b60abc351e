"""What checkpoints with threads need to know of each processor: one module for each."""
