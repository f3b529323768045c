"""Spreads the instances of `bogie bench run` over a Ray cluster."""
