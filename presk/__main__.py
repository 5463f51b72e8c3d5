"""`python -m presk` is the `presk` command."""

from presk.cli.main import main

if __name__ == "__main__":
    main(prog_name="presk")
