"""Results rendered for people: terminal text, an HTML page and a C header."""
