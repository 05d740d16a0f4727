"""The whole verdict on a file: the verifier's proof, and the checks against a target."""
