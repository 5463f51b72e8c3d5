"""The text of the longer reports, apart from the commands that ask for them."""
