# Estimates pi from random points in a square. The map has no input.
name: pi
files: [throw.py, estimate.py]
env: {POINTS_PER_TASK: 1000000}
maps:
  points: {tasks: 8, mapper: python3 throw.py}
reduces:
  estimate: {from: [points], reducer: python3 estimate.py, output: pi}
