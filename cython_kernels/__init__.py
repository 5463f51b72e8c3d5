"""Prebuilt kernels. Generated code and C exports share the headers in `include/`."""
