"""The operators' records. Each file has the RECORDS of one family, and the rules that only they use."""
