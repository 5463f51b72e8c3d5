"""From PSK-Core to kernels: the graph, its stages, launch merging, and the kernel interpreter."""
