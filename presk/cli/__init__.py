"""The `presk` command. Each module that `catalogue.py` names is the subcommand of that name."""
