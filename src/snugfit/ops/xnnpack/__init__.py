"""An XNNPACK delegate's nodes as operators."""
