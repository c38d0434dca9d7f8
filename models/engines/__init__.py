"""Engines run an encoder's two towers: plain torch, int8 on a CPU, or captured graphs on a GPU."""
