"""Bogie on engines that reach beyond one machine."""
