"""What a model loses against a reference: perplexity, KL divergence and changed tokens."""
