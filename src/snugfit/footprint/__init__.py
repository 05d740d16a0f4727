"""What a program needs, pool by pool."""
