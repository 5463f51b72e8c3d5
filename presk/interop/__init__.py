"""Published models, and exports that run without Presk."""
