"""EFND: capsules for the picture, a hierarchical BiGRU for the text, MFB and an MLP."""
