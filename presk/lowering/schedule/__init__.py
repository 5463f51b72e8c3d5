"""From the graph to stages, their buffers and their fusion. It decides only time and memory."""
