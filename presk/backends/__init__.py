"""The devices that run an entry, and the printer of kernels that they share."""
