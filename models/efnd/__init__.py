"""EFND (Nadeem et al., 2023): capsules for the picture, a hierarchical BiGRU for the text, MFB and an MLP."""
