"""Shell scripts that make several programs look like one, so that engines need know only one.

They need `sh`, `cut` and GNU `sed` where tasks run.
"""

import shlex
from collections.abc import Mapping

from ecmr.streaming.command import split_command

_PROLOGUE = r"""work=$(mktemp -d ./ecmr.XXXXXX) || exit
cat > "$work/all" || exit
# run TAG FILE TITLE COMMAND...: marks each line of the command's output, whatever its line ends.
run() {
    tag=$1 file=$2 title=$3
    shift 3
    cat "$file" | {
        (PATH=$PWD:$PATH; exec "$@") || { echo $? > "$work/status"; echo "$title failed" >&2; }
    } | LC_ALL=C sed -e 's/\r$//' -e "s/\\r/\\n$tag/g" -e "s/^/$tag/" -e '$a\' || exit
}
"""
_EPILOGUE = """status=$(cat "$work/status" 2> /dev/null)
rm -r "$work"
exit "${status:-0}"
"""


def shared_mapper(mappers: Mapping[str, tuple[str, str]]) -> str:
    """Gives one split to each mapper. `mappers` has the name and the command for each tag."""
    calls = (
        f'run {tag} "$work/all" "the mapper of {name}" {_quoted(command)}\n'
        for tag, (name, command) in mappers.items()
    )
    return _PROLOGUE + "".join(calls) + _EPILOGUE


def shared_combiner(combiners: Mapping[str, tuple[str, str]]) -> str:
    """Gives each combiner the records with its tag, if there are any."""
    calls = (
        f'LC_ALL=C sed -n "s/^{tag}//p" "$work/all" > "$work/own" || exit\n'
        f'[ ! -s "$work/own" ] || '
        f'run {tag} "$work/own" "the combiner of {name}" {_quoted(command)}\n'
        for tag, (name, command) in combiners.items()
    )
    return _PROLOGUE + "".join(calls) + _EPILOGUE


def reducer_of_fields(fields: str, reducer: str | None) -> str:
    """Shows the reducer only these tab-separated fields; the others served to sort and group."""
    cut = f"LC_ALL=C cut -f {fields}"
    return f"{cut} | (PATH=$PWD:$PATH; exec {_quoted(reducer)})\n" if reducer else f"{cut}\n"


def _quoted(command: str) -> str:
    return shlex.join(split_command(command))
