"""Auction logs in, verdicts out; and a synthetic market, whose truth is known."""
