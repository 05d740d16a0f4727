"""What to do about a program that does not fit. Every figure comes from making and proving the plan that it names."""
