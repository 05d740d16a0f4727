"""The .pte and .ptd formats: bytes to plain data and back."""
