"""Sessions and jobs: cells, their output, and the checkpoints that keep state safe."""
