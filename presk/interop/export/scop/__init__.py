"""Each nest of an entry as a C function for polyhedral tools, with a driver that checks them."""
