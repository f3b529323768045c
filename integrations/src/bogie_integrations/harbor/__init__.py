"""Bogie as a Harbor agent: `harbor run -a bogie_integrations.harbor:Bogie`."""

from .agent import Bogie

__all__ = ["Bogie"]
