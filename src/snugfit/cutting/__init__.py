"""Find regions that can run piece by piece, price them, choose among them and apply them."""
