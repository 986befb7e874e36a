"""The synthetic market, whose truth is known."""
