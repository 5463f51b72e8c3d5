"""Published models: from a name or a folder to a program, its weights and its tokenizer."""
