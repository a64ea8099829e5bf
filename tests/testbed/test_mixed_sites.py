"""Jobs over two Hadoop sites and an embedded one."""

from collections import Counter

import pytest

from deploy.testbed.handle import start
from ecmr.spec import Strategy
from tests.embedded.harness import SUM
from tests.testbed.jobs import applications, site, submit

pytestmark = [pytest.mark.testbed, pytest.mark.slow]

WORDS_BY_FILE = b"""
awk '{ for (i = 1; i <= NF; i++) print $i "\\t1\\n" ENVIRON["mapreduce_map_input_file"] "\\t1" }'
"""


@pytest.fixture(scope="module")
def bed():
    with start({"site1": site(), "site2": site(), "site3": site("embedded")}) as bed:
        yield bed


@pytest.fixture(scope="module")
def word_counts(bed):
    roots = {"site1": "hdfs://site1:8020", "site2": "hdfs://site2:8020", "site3": "file:"}
    counts = Counter()
    for (name, root), size in zip(roots.items(), (600, 30, 60), strict=True):
        words = [f"w{number * number % 97}" for number in range(size)]
        bed.put(name, "in", {"a, b": "".join(f"{word:9}\n" for word in words).encode()})
        counts.update(words + [f"{root}/data/in/a, b"] * size)
    return sorted(f"{key}\t{count}".encode() for key, count in counts.items())


@pytest.mark.parametrize("strategy", Strategy)
def test_every_strategy_gives_the_same_records(bed, word_counts, strategy, tmp_path):
    (tmp_path / "map.sh").write_bytes(WORDS_BY_FILE)
    job = {"mapper": "sh map.sh", "files": "map.sh", "combiner": SUM, "reducer": SUM}
    run = submit(bed, tmp_path, **job, reducers="auto", strategy=strategy, split_size=1000)
    assert run.lines == word_counts
    print(
        run.report.wan_bytes,
        run.report.decisions,
        [len(applications(bed, s, run.id)) for s in ("site1", "site2")],
    )
