# Which of two tables of rates per continent costs less? (CloudFlow, Figure 1b.)
#   ecmr run by-continent.yaml --site eu=sample/eu --site us=sample/us --out result
name: salaries-by-continent
files: [raise.py, total.py]
jobs:
  raises:
    maps:
      staff:
        input: in/staff*
        mapper: cat
        fields: [id, name, title, "salary:num", "score:num", branch]
      branches: {input: in/branches*, mapper: cat, fields: [branch, continent]}
      rates1: {input: in/rates1*, mapper: cat, fields: [continent, "rate:num"]}
      rates2: {input: in/rates2*, mapper: cat, fields: [continent, "rate:num"]}
    reduces:
      first:
        from: [staff, branches, rates1]
        join: ["staff.branch = branches.branch", "branches.continent = rates1.continent"]
        reducer: python3 raise.py
        reducers: auto
        output: by-rates1
      second:
        from: [staff, branches, rates2]
        join: ["staff.branch = branches.branch", "branches.continent = rates2.continent"]
        reducer: python3 raise.py
        reducers: auto
        output: by-rates2
  costs:
    maps:
      rates1: {input: {job: raises.first}, mapper: cut -f3}
      rates2: {input: {job: raises.second}, mapper: cut -f3}
    reduces:
      totals: {from: [rates1, rates2], reducer: python3 total.py, output: continent-costs}
