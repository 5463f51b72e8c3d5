"""The machine backends: the toolchain, the build cache, and running a host program."""
