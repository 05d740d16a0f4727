"""What the page shows, as data for its scripts, which lie beside these modules."""
