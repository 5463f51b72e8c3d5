"""Reports as the text that a command prints, which `presk explain` quotes too."""
