"""Cost models of this machine, plans made from them, and the measurements that judge them."""
