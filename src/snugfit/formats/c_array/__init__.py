"""A program as an array of bytes in C source, such as model_pte.h."""
