"""The `presk` command. Each module that defines `command` is the subcommand of its name."""
