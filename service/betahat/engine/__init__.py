"""The numerics: arrays in, frozen values out, with no I/O and no state."""
