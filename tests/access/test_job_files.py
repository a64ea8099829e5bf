"""Job files as people save them, and past their limits."""

import pytest

from ecmr.errors import BadRequestError, TooLargeError
from ecmr.jobfile import load_job
from ecmr.model import MIB

JOB = "input: données 1\nmapper: cat\nsplit_size: 128MiB\noutput: out\n"


@pytest.fixture
def load(tmp_path):
    def loaded(text, encoding="utf-8"):
        (tmp_path / "job.yaml").write_bytes(text.encode(encoding))
        return load_job(tmp_path / "job.yaml")

    return loaded


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "  \n\n"])
def test_encodings_and_line_endings_change_nothing(load, encoding, ending):
    assert load(JOB.replace("\n", ending), encoding) == load(JOB)


def test_another_encoding_is_named(load):
    with pytest.raises(BadRequestError, match="save the file as UTF-8"):
        load(JOB, "cp1252")


def test_a_field_given_twice_is_refused(load):
    with pytest.raises(BadRequestError, match=r"line 5.*duplicate key"):
        load(JOB + "mapper: sort\n")


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("env:\n\tA: b\n", "not tabs"),
        ("name:\xa0x\nreducer: cat\n", "no-break space"),
        ("files: *.py\n", "put quotes"),
        ("reducer: sed s/a/b: c/\n", "put quotes"),
    ],
)
def test_a_slip_in_the_yaml_is_named(load, line, hint):
    with pytest.raises(BadRequestError, match=hint):
        load(JOB + line)


@pytest.mark.parametrize("blank", ["", "null", "~"])
def test_a_blank_field_is_absent_at_every_level(load, blank):
    job = load(f"""
        name: {blank}
        env: {{EMPTY: ''}}
        jobs:
          one:
            output: {blank}
            maps: {{m: {{input: in, mapper: cat}}}}
            reduces:
              r:
                from: m
                output: {blank}
    """)
    assert (job.name, job.env) == ("job", {"EMPTY": ""})
    assert job.jobs["one"].output is job.jobs["one"].reduces["r"].output is None


def test_aliases_work(load):
    assert load(JOB + "env: &shared {A: '1'}\nconf: *shared\n").conf == {"A": "1"}


def doubling(levels):
    lines = (f"k{n + 1}: &k{n + 1} [*k{n}, *k{n}]\n" for n in range(levels))
    return f"k0: &k0 {'x' * 2000}\n" + "".join(lines)


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("#" * MIB, "larger than 1 MiB"),
        ("env: " + "[" * 500_000, "deeper than 16"),
        (doubling(10), "aliases"),
        ("env: &e [*e]", "aliases"),
    ],
    ids=["size", "nesting", "aliases", "an alias of itself"],
)
def test_limits(load, text, limit):
    with pytest.raises(TooLargeError, match=limit):
        load(JOB + text)


@pytest.mark.parametrize(
    ("line", "field"),
    [
        ("reducers: 10001", "reducers"),
        ("repeat: {max: 1001}", "repeat.max"),
        ("pack_size: " + "9" * 400, "pack_size"),
        ("max_wan_bytes: " + "9" * 200_000 + "?", "max_wan_bytes"),
        ("site_timeout: 1" + " " * 200_000 + "?", "site_timeout"),
        ("name: " + "n" * 256, "name"),
        ("reducer: " + "r" * 65_537, "reducer"),
        ('reducer: "a\\0b"', "reducer"),
    ],
    ids=lambda text: text[:12],
)
def test_a_value_past_its_limit_is_named(load, line, field):
    with pytest.raises(BadRequestError, match=f"`{field}`"):
        load(JOB + line)
