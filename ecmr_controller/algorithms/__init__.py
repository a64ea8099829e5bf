"""Planning is pure: sizes and rates in, plain data out; no I/O and no clock."""
