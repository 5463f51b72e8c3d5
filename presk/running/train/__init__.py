"""Training: the generated optimizer, the batches, the loop, and its checkpoints."""
