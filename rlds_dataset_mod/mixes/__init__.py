"""Mixes: many datasets, each with its mods, converted by one command."""
