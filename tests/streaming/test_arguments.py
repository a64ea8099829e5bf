import shlex

import pytest

from ecmr.errors import BadRequestError
from ecmr.spec import JobSpec
from ecmr.streaming.arguments import parse_streaming_arguments
from ecmr.streaming.command import split_command
from ecmr.streaming.settings import StreamingSettings, normalise

LEAST = "-input in -output out -mapper cat "


def parse(line):
    return parse_streaming_arguments(shlex.split(line))


def job(line):
    fields = parse(line)
    del fields["files"], fields["archives"]
    return normalise(JobSpec(**fields))


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        ("  cut  -f1\t-s ", ["cut", "-f1\t-s"]),
        ('x"y z"w', ["x", "y z", "w"]),
        ("""awk '{ print "a" }' "it's" '' """, ["awk", '{ print "a" }', "it's"]),
        (r"echo a\ b $HOME *", ["echo", "a\\", "b", "$HOME", "*"]),
        ("sh -c 'never closed", ["sh", "-c", "never closed"]),
    ],
)
def test_split_command(command, arguments):
    assert split_command(command) == arguments


def test_a_full_command_line():
    assert parse(
        "-D mapred.job.name=a=b -Dmine= -files m.py,r.py#red -archives hdfs:///env.tgz#env"
        " -input 'logs/{a,b}/*,more' -input last final -output out -mapper 'm.py -v'"
        " -combiner c --reducer red -numReduceTasks auto -cmdenv A=1 -cmdenv 'B=2 lost C=3'"
        " -file x y -cacheFile /z#z -cacheArchive /w.zip#w -jobconf old=1 -verbose"
    ) == {
        "input": ["logs/{a,b}/*", "more", "last", "final"],
        "output": "out",
        "mapper": "m.py -v",
        "combiner": "c",
        "reducer": "red",
        "reducers": "auto",
        "conf": {"mapreduce.job.name": "a=b", "mine": "", "old": "1"},
        "env": {"A": "1", "B": "2", "C": "3"},
        "files": ["m.py", "r.py#red", "x", "y", "/z#z"],
        "archives": ["hdfs:///env.tgz#env", "/w.zip#w"],
    }


def test_option_beats_property_beats_conf_file(tmp_path):
    conf = tmp_path / "job.xml"
    conf.write_text(
        '<?xml version="1.0"?>\r\n<configuration><!-- three -->'
        "<property><name> mapred.reduce.tasks </name><value>3</value></property></configuration>",
        encoding="utf-8-sig",
    )
    assert job(f"-conf {conf} {LEAST}").reducers == 3
    assert job(f"-D mapreduce.job.reduces=4 -conf {conf} {LEAST}").reducers == 4
    assert job(f"-D mapreduce.job.reduces=4 {LEAST} -numReduceTasks 1").reducers == 1


@pytest.mark.parametrize(
    "text",
    [
        "<configuration>",
        '<!DOCTYPE c [<!ENTITY a "b">]><configuration>&a;</configuration>',
        '<configuration><include href="other.xml"/></configuration>',
    ],
)
def test_bad_conf_file(tmp_path, text):
    (tmp_path / "job.xml").write_text(text)
    with pytest.raises(BadRequestError, match=r"job\.xml"):
        parse(f"-conf {tmp_path}/job.xml {LEAST}")


def test_text_formats_and_lazy_output():
    spec = job(
        LEAST + "-inputformat TextInputFormat -io text -lazyOutput"
        " -outputformat org.apache.hadoop.mapred.TextOutputFormat"
    )
    assert StreamingSettings.of(spec).lazy_output


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-input in -output out", "-mapper is missing"),
        ("-mapper cat -output out", "-input is missing"),
        (LEAST + "-reducer wc -l", "-l is not an option"),
        (LEAST + "-reducer python3 r.py", "unexpected argument 'r.py'"),
        (LEAST + "-reducer", "-reducer needs a value"),
        (LEAST + "-reducer -lazyOutput", "-reducer needs a value"),
        (LEAST + "-output other", "-output is given more than once"),
        (LEAST + "-D novalue", "needs NAME=VALUE"),
        (LEAST + "-conf /no/such.xml", "cannot read /no/such.xml"),
        (LEAST + "-libjars a.jar", "-libjars is refused"),
        (LEAST + "-io typedbytes", "read and write lines of text"),
        (LEAST + "-inputformat KeyValueTextInputFormat", "input is read as lines of text"),
        (LEAST + "-outputformat org.example.Mine", "output is written as lines of text"),
    ],
)
def test_refusal_names_the_cause(line, message):
    with pytest.raises(BadRequestError, match=message):
        job(line)
