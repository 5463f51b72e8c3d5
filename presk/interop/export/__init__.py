"""Programs that run without Presk."""
