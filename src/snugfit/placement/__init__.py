"""Lifetimes, pins and banks to the solver's problem, for `plan` and the export plug-in alike."""
