"""Is one program the other with a shorter context? Nothing here trusts whoever made it."""
