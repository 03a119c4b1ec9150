"""Scripts drawn from bash's grammar yield each expression as exactly its value. Bash itself is the judge."""

import os
import random
import re
import subprocess

import pytest

from batchyard.spec.shell import compile_script

HOLE = "§"
VALUES = [
    "a  b * $(touch ran) `touch ran` '\"\\ & ) } ] ;; #\nEOF\nesac",
    "x[$(touch ran)]",
    "*",
    "",
    "\\",
    "-n",
]
PRELUDE = "set -eo pipefail; shopt -s extglob; S=set; one() { [ $# = 1 ] && printf '<%s>' \"$1\"; }\n"
# Commands that print nothing, and that are easily taken to open or close something.
NOISE = [
    "# it's ) \" ` §\n",
    ": case x in a#b \\' \\) $# ${#S} $$'a'; ",
    ": <<'N'\nit's ) \" $(\nN\n",
    ": <<N\na\\\nN\n'\nN\n",
    "case x in (y) ;; esac; case x in esac; ",
    "f() { case x in y|z) :;; esac; }; function g { case x in y) esac; }; ",
    "[[ 'a #' =~ ^(a #|\\))$ && ( a < b ) ]]; ",
    ': ${U:-)} ${U:- #} "${U:-")"}" $((1<<2)) $[1<<2] $(:)#\'\n\'; ',
    "A=(a # it's )\n [1<<1]=b); A[1<<2]=c; ",
    "for ((i=0; i<1; i++)) do case x in @(y|z)) ;; esac; done; ",
]
COMMANDS = [
    "{0}",
    "( {0}\n)",
    "{{ {0}\n}}",
    "case x in x) {0}\n;; esac",
    "case § in\n # it's\n ?§) ;; §) {0}\nesac",
    "case x in x) ;& y) {0}\n;;& z) ;; esac",
    "if ! [[ § == §? ]]; then {0}\nfi",
    "if [[ a§ =~ ^(a§)$ ]]; then {0}\nfi",
    "cat <( {0}\n)",
]


def word(rng, depth):
    """A word, and the text that it stands for."""
    kind = rng.randrange(8) if depth else 0
    if kind == 0:
        return rng.choice([("§", "§"), ('"\'§"', "'§"), ("'\"§'", '"§'), ("$'\\'§'", "'§"), ("a§b", "a§b")])
    if kind == 1:
        inner, text = word(rng, depth - 1)
        return rng.choice(["${U:-%s}", "${S:+%s}"]) % f"a{inner}", f"a{text}"
    inner, text = in_text(rng, depth)
    return f'"{inner}"', text


def in_text(rng, depth):
    """The same for what may stand in double quotes or in a here-document."""
    kind = rng.randrange(7) if depth else 0
    if kind == 0:
        return rng.choice([("§", "§"), ("${U:-'§'}", "'§'"), ("${S/e/§}", "s§t"), ("${S#s§z}§", "set§")])
    if kind == 1:
        inner, text = in_text(rng, depth - 1)
        return rng.choice(["${U:-%s}", '${U:-"%s"}']) % inner, text
    inner, text = command(rng, depth - 1)
    if kind == 2:
        return "`" + re.sub(r"[\\`]", r"\\\g<0>", inner) + "\n`", text
    return f"$( {inner}\n)", text


def command(rng, depth):
    if rng.randrange(5):
        inner, text = word(rng, depth)
        simple = f"one {inner}"
    else:
        inner, text = in_text(rng, depth)
        simple = f"tr -d '\\r' <<E{depth} | head -c -1\n<{inner}>\nE{depth}"
    return rng.choice(["", *NOISE]) + rng.choice(COMMANDS).format(simple), f"<{text}>"


def compiled(script, numbers=()):
    return compile_script(script.replace(HOLE, "${{ params.x }}"), numbers)


def bash(script, value, folder):
    env = {"BATCHYARD_PARAM_X": value, "PATH": "/usr/bin:/bin"}
    done = subprocess.run(
        ["bash", "-c", PRELUDE + script], env=env, cwd=folder, capture_output=True, input=b""
    )
    assert not (folder / "ran").exists()
    return done.stdout.decode()


def test_a_drawn_script_yields_the_value_or_is_refused(tmp_path):
    (tmp_path / "for-a-wildcard-to-find").touch()
    count, judged = int(os.environ.get("BATCHYARD_TEST_SCRIPTS", "150")), 0
    for seed in range(count):
        script, expected = command(rng := random.Random(seed), rng.randint(1, 3))
        try:
            result = compiled(script)
        except ValueError:
            continue
        # Bash has faults of its own, so a script counts only if it works with a plain word in it.
        if bash(script.replace(HOLE, "v"), "", tmp_path) == expected.replace(HOLE, "v"):
            judged += 1
            for value in (VALUES[0], rng.choice(VALUES[1:])):
                assert bash(result, value, tmp_path) == expected.replace(HOLE, value), (seed, script)
    assert judged > 0.7 * count


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ('one "$(case a in a) one §;; esac)"', "<<§>>"),
        ('one "$(case a in a) :;; esac) §"', "< §>"),
        ('V=§b; one "${V#§}"; one "${V%"§b"}"', "<b><>"),
        (': ${V:=§}; W=${U:=§}; one "$V$W"', "<§§>"),
        ('one "`one \\"§\\"`"', "<<§>>"),
        ('one "`one "\\`one §\\`"`"', "<<<§>>>"),
        ('declare -A m=([k§]=1); m[j§]=2; one "${m[k§]}${m[j§]}"', "<12>"),
        ('a=(§ "§"); a[2]=§; one "${a[2]}${#a[@]}"', "<§3>"),
        ("[[ $(one § | wc -c) -gt 1 ]] && one §", "<§>"),
        ("one \"$(cat <<'EOF'\n) ' $S § \\\n.\nEOF\n)\"", "<) ' $S § \\\n.>"),
        ('export V=${S/e/§}; W=`one \\"§`; one "$V$W"', '<s§t<"§>>'),
        ("one $((echo a) | cat); one §", "<a><§>"),
    ],
)
def test_a_hard_place(tmp_path, script, expected):
    for value in VALUES:
        assert bash(compiled(script), value, tmp_path) == expected.replace(HOLE, value)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("one $[§ + 1]", "<2>"),
        ('a=(x y); one "${a[§]}"', "<y>"),
        ('a[§]=y; one "${a[1]}"', "<y>"),
        ('a=([§]=y); one "${a[1]}"', "<y>"),
        ('a=(x y); unset a[§]; one "${a[*]}"', "<x>"),
        ("one ${S:§:§}", "<e>"),
        ('[[ "§" -eq 1 ]] && one y', "<y>"),
        ("[[ 0 -lt § ]] && one y", "<y>"),
        ("let n=§+1; one $n", "<2>"),
        ("declare -i n=§+1; one $n", "<2>"),
    ],
)
def test_arithmetic_takes_whole_numbers_only(tmp_path, script, expected):
    assert bash(compiled(script, {"params.x"}), "1", tmp_path) == expected
    with pytest.raises(ValueError, match="must be a whole number"):
        compiled(script)


@pytest.mark.parametrize(
    ("script", "remedy"),
    [
        ("echo 'a §", "Close it."),
        ("echo $(cat <<EOF\na\nEOF) §", "Move it to the next line."),
        ("cat <<§\na", "Call it EOF."),
        ("echo ${A_§}", "Use an associative array."),
        ("echo ${V:=§}", "Put double quotes around it."),
        ("echo ${S/e/§}", "Put double quotes around it."),
        ("echo $((echo §) | cat)", "Write '( ('."),
        ("echo \"${U:-'}'}\" §", "Set a variable to that text first."),
        ("for i in {1..§}; do :; done", "Use $(seq a b)."),
    ],
)
def test_a_doubtful_place_is_refused_but_a_stored_script_still_compiles(script, remedy):
    with pytest.raises(ValueError, match=re.escape(remedy)):
        compiled(script)
    assert "${{" not in compile_script(script.replace(HOLE, "${{ params.x }}"), strict=False)


def test_any_text_is_compiled_whole_or_refused():
    pieces = [
        *"'\"`\\(){}[]<>;|&#=\n a§",
        "$(",
        "${",
        "$((",
        "$[",
        "$'",
        "<<",
        "case ",
        " in ",
        "esac",
        "[[ ",
    ]
    rng = random.Random(0)
    for _ in range(3000):
        script = "".join(rng.choices(pieces, k=rng.randint(1, 12))).replace("${{", "${ {")
        result = compile_script(script.replace(HOLE, "${{ params.x }}"), strict=False)
        assert result.count("BATCHYARD_PARAM_X") == script.count(HOLE), script
