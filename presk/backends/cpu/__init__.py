"""Native code on a CPU: launches, blocks, the table, the toolchain and its cache."""
