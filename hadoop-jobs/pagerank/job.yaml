# One edge a line in, as `source target`; `node TAB rank` out. The ranks add up to 1.
# Each round joins the ranks with the links, until no rank changes by more than TOLERANCE of itself.
name: pagerank
files: [edges.py, links.py, start.py, rank.py]
env: {DAMPING: 0.85, TOLERANCE: 0.0001}
jobs:
  graph:
    maps:
      edges: {input: in, mapper: python3 edges.py}
    reduces:
      links: {from: [edges], reducer: python3 links.py, reducers: auto}
      start: {from: [edges], reducer: python3 start.py, reducers: auto}
  ranks:
    repeat: {max: 200, until_zero: pagerank.unsettled, feed: ranks}
    maps:
      ranks: {input: {job: graph.start}, mapper: cat, fields: [node, rank]}
      links: {input: {job: graph.links}, mapper: cat, fields: [source, target, degree]}
    reduces:
      rank:
        from: [ranks, links]
        join: ["ranks.node = links.source"]
        group_by: [links.target]
        reducer: python3 rank.py
        reducers: auto
        output: ranks
