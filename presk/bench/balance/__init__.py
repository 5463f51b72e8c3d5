"""What dividing a layer between two workers can gain."""
