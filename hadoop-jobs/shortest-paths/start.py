#!/usr/bin/env python3
"""Offers the source a distance of 0."""

import os
import sys

if __name__ == "__main__":
    sys.stdout.buffer.write(os.environb[b"SOURCE"] + b"\t?0\n")
