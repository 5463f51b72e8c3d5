"""An entry as a C program with the native backend's kernels, tables, runtime and bits."""
