"""What Presk says about a program: its errors, its parts and its speed."""
