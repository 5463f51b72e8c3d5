"""What an editor asks about a text: its errors, its names and their completions. No protocol."""
