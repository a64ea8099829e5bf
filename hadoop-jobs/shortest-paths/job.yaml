# One edge a line in, as `source target [length]`, where a length is a whole number and 1 if left
# out; `node TAB distance` out, for each node that can be reached from SOURCE.
name: shortest-paths
files: [edges.py, gather.py, start.py, relax.py]
env: {SOURCE: "1"}
jobs:
  graph:
    maps:
      edges: {input: in, mapper: python3 edges.py}
      source: {tasks: 1, mapper: python3 start.py}
    reduces:
      lists: {from: [edges], reducer: python3 gather.py, reducers: auto}
      start: {from: [source]}
  paths:
    repeat: {max: 1000, until_zero: paths.offers, feed: known}
    maps:
      known: {input: {job: graph.start}, mapper: cat}
      lists: {input: {job: graph.lists}, mapper: cat}
    reduces:
      relax: {from: [known, lists], reducer: python3 relax.py, reducers: auto, output: distances}
