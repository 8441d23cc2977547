"""What a result means: its likely causes, and the next step as data."""
