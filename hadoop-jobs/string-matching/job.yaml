# Genomes in FASTA in; `pattern TAB sequence TAB matches` out. The four maps share one read.
# Matches may overlap, and count across the ends of lines and of splits, but not of sequences.
name: string-matching
files: [search.py, stitch.py]
maps:
  ecori: {input: in, mapper: python3 search.py GAATTC}
  bamhi: {input: in, mapper: python3 search.py GGATCC}
  chi: {input: in, mapper: python3 search.py GCTGGTGG}
  tata: {input: in, mapper: python3 search.py TATATA}
reduces:
  matches: {from: [ecori, bamhi, chi, tata], reducer: python3 stitch.py, output: matches}
