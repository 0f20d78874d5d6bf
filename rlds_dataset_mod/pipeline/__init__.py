"""Sources, their fitted mods and the first pass: the one way from paths to episodes. It has no sink."""
