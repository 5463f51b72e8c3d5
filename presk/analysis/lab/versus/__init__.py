"""Fourteen workloads, an oracle for them, and the rows in which any system reports its times."""
