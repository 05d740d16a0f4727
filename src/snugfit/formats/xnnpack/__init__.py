"""The data of an XNNPACK delegate."""
