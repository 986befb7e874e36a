"""Gives each new version its verdict."""
