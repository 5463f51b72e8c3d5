"""The flags and the forms of output that several commands share."""
