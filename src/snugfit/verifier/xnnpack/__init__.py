"""Calls of XNNPACK delegates, unfolded into their nodes."""
