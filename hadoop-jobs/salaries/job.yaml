# Which costs less: raising salaries by title, or by evaluation score? (CloudFlow, Figure 1a.)
#   ecmr run job.yaml --site eu=sample/eu --site us=sample/us --out result
name: salaries-by-merit
files: [raise.py, total.py]
jobs:
  raises:
    maps:
      staff:
        input: in/staff*
        mapper: cat
        fields: [id, name, title, "salary:num", "score:num", branch]
      titles: {input: in/titles*, mapper: cat, fields: [title, "rate:num"]}
      bands: {input: in/bands*, mapper: cat, fields: ["low:num", "high:num", "rate:num"]}
    reduces:
      title:
        from: [staff, titles]
        join: ["staff.title = titles.title"]
        reducer: python3 raise.py
        reducers: auto
        output: by-title
      score:
        from: [staff, bands]
        join: ["staff.score >= bands.low", "staff.score < bands.high"]
        reducer: python3 raise.py
        reducers: auto
        output: by-score
  costs:
    maps:
      title: {input: {job: raises.title}, mapper: cut -f3}
      score: {input: {job: raises.score}, mapper: cut -f3}
    reduces:
      totals: {from: [title, score], reducer: python3 total.py, output: merit-costs}
