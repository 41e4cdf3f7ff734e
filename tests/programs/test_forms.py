"""One table of samples as people save it. Each form must train to the clean file's very loss."""

import csv
import gzip
import io
import json
import random
import resource
import subprocess
import unicodedata
import zipfile

import pytest

from programs import SANITIZED, errors, history, summary, train, training

JOB = """
data = {train = "data", holdout = 0.2, dense = ["price", "count"]}
tables = [
  {name = "user", rows = 999, dim = 4},
  {name = "town", rows = 999, dim = 4},
  {name = "tags", rows = 999, dim = 4},
  {name = "slot", rows = 9, dim = 4, ids = "index"},
]
train = {batch_size = 16}
"""
HEADER = ["label", "user", "town", "tags", "slot", "price", "count"]
TOWNS = ["Köln", "Sète", "€ bay", 'the "old" port', "a,b;c\td", "two\nlines", ""]


def samples():
    draw = random.Random(1)
    for _ in range(100):
        numbers = [
            draw.choice(["1.234", "0.5", "-20.25", "1234.5", ""]),
            draw.choice(["7", "40", ""]),
        ]
        tags = "|".join(draw.sample("pqrs", draw.randrange(3)))
        ids = [str(draw.randrange(30)), draw.choice(TOWNS), tags, str(draw.randrange(9))]
        yield [draw.choice("01"), *ids, *numbers]


ROWS = [HEADER, *samples()]


def text(rows=ROWS, separator=",", end="\n", **options):
    written = io.StringIO()
    csv.writer(written, delimiter=separator, lineterminator="\r\n", **options).writerows(rows)
    return written.getvalue().replace("\r\n", "\n").replace("\n", end)


def changed(columns, change, rows=ROWS):
    places = [HEADER.index(name) for name in columns.split()]
    return [HEADER] + [[change(c) if i in places else c for i, c in enumerate(r)] for r in rows[1:]]


def labels(no, yes):
    return text(changed("label", lambda cell: yes if cell == "1" else no))


def lists(form):
    return text(changed("tags", lambda cell: form(cell.split("|") if cell else [])))


def prices(form):
    return text(changed("price", lambda cell: cell and form(float(cell))), "\t")


FLOATS = changed("label user slot count", lambda cell: cell and cell + ".0")
COMMAS = changed("label user slot price count", lambda cell: cell.replace(".", ","), FLOATS)
FORMS = {
    "tabs": text(separator="\t"),
    "semicolons": text(separator=";"),
    "pipes": text(separator="|"),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "spaces before quotes": text(quoting=csv.QUOTE_ALL).replace('","', '" , "'),
    "CRLF": text(end="\r\n"),
    "CR": text(end="\r"),
    "no last line end": text(end="\r\n").rstrip("\r\n"),
    "BOM": text().encode("utf-8-sig"),
    "UTF-16": text(separator="\t", end="\r\n").encode("utf-16"),
    "UTF-16BE": ("\ufeff" + text()).encode("utf-16-be"),
    "UTF-32": ("\ufeff" + text()).encode("utf-32-be"),
    "decomposed": unicodedata.normalize("NFD", text()),
    "padded ids": text(changed("user town", lambda cell: cell and f"\xa0{cell} ")),
    "Python's lists": lists(repr),
    "JSON lists": lists(json.dumps),
    "NumPy's arrays": lists(lambda ids: repr(ids).replace(",", "")),
    "lists of NumPy's strings": lists(lambda ids: f"[{', '.join(f'np.str_({i!r})' for i in ids)}]"),
    "Spark's lists": lists(lambda ids: f"[{', '.join(ids)}]"),
    "PostgreSQL's arrays": lists(lambda ids: "{" + ",".join(ids) + "}"),
    "tuples": lists(lambda ids: repr(tuple(ids))),
    "ids in lists of one": text(changed("user slot", lambda cell: f"[{cell}.]")),
    "towns in JSON": text(changed("town", lambda cell: json.dumps([cell] if cell else []))),
    "ids as savetxt has them": text(changed("user slot", lambda cell: f"{int(cell):.18e}")),
    "dollars": prices(lambda value: f"{'-' * (value < 0)}${abs(value):,}"),
    "accounts": prices(lambda value: f"(${-value})" if value < 0 else f"${value}"),
    "euros": prices(lambda value: f"{value:_} €".translate({95: " ", 46: ",", 45: "\u2212"})),
    "francs": prices(lambda value: f"CHF {value:_}".replace("_", "'")),
    "minus one": labels("-1", "+1"),
    "title": 'Clicks, by "user"; 2024\n\n' + text(separator="\t"),
    "padded title": "Clicks,,,,,,\n" + text(),
    "sep line": "sep=;\n" + text(separator=";"),
    "blank rows": text([[], *ROWS[:5], [], [""] * 7, [" "], *ROWS[5:], [], []]),
    "header case": text([[name.upper() for name in HEADER], *ROWS[1:]]),
    "padded header": text([[f" {name}\xa0" for name in HEADER], *ROWS[1:]]),
    "extra and reordered": text([[*row[::-1], "more"] for row in ROWS]),
    "pandas index": text([[i - 1 if i else "", *row] for i, row in enumerate(ROWS)]),
    "through floats": text(FLOATS),
    "decimal commas": text(COMMAS, ";"),
    "quoted decimal commas": text(COMMAS),
    "thousands": text(changed("price", lambda cell: cell.replace("1234.5", "1,234.5"))),
    "true and false": labels("False", "TRUE"),
    "yes and no": labels("no", "Yes"),
    **{
        f"missing as {word}": text(changed("price count", lambda cell, word=word: cell or word))
        for word in ("NA", "NaN", "null", "inf", "-Infinity")
    },
    "gzip": gzip.compress(text().encode()),
    "gzip members": b"".join(gzip.compress(part) for part in text().encode().partition(b"K")),
    "gzip of UTF-16": gzip.compress(text().encode("utf-16")),
}


@pytest.fixture
def attempt(tmp_path, out):
    def attempt(content, *settings, job=JOB, **options):
        (tmp_path / "job.toml").write_bytes(job if isinstance(job, bytes) else job.encode())
        (tmp_path / "data").write_bytes(content if isinstance(content, bytes) else content.encode())
        return train(tmp_path / "job.toml", out, *settings, **options)

    return attempt


def result(out):
    return [line["loss"] for line in history(out)], summary(out)["eval"]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    (folder / "job.toml").write_text(JOB)
    (folder / "data").write_bytes(text().encode())
    train(folder / "job.toml", folder / "run")
    return result(folder / "run")


@pytest.mark.parametrize("form", FORMS)
def test_a_form_gives_the_clean_result(attempt, out, clean, form):
    attempt(FORMS[form])
    assert result(out) == clean


def test_one_changed_cell_gives_another(attempt, out, clean):
    attempt(text().replace("Köln", "Koln", 1))
    assert result(out) != clean


@pytest.mark.parametrize("path", ["parts", "parts/*.txt"])
def test_files_may_differ_from_each_other(attempt, out, clean, tmp_path, path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/1.txt").write_bytes(text(COMMAS[:40], ";").encode("utf-16"))
    (tmp_path / "parts/2.txt").touch()
    rest = text([row[::-1] for row in [HEADER, *ROWS[40:]]], "\t")
    (tmp_path / "parts/3.txt").write_bytes(gzip.compress(rest.encode()))
    attempt("", f"data.train={tmp_path / path}")
    assert result(out) == clean


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_job_file_may_have_a_bom_and_crlf(attempt, out, clean, encoding):
    attempt(text(), job=JOB.replace("\n", "\r\n").encode(encoding))
    assert result(out) == clean


def test_a_job_file_in_another_encoding_is_refused_by_line(attempt):
    [message] = errors(attempt(text(), job=(JOB + "# Köln").encode("cp1252"), status=2).stderr)
    assert "job.toml:10: the text is not UTF-8" in message


@pytest.mark.parametrize("encoding", ["windows-1252", "gb18030", "utf-16le"])
def test_another_encoding_is_refused_by_line_until_it_is_named(attempt, out, clean, encoding):
    content = text().encode(encoding)
    [message] = errors(attempt(content, "data.bad_rows=skip", status=2).stderr)
    assert f"data:{1 if '16' in encoding else 2}:" in message
    assert "data.encoding" in message
    attempt(content, f"data.encoding={encoding}")
    assert result(out) == clean


def test_a_byte_order_mark_comes_before_the_named_encoding(attempt, out, clean):
    attempt(text().encode("utf-8-sig"), "data.encoding=gbk")
    assert result(out) == clean


@pytest.mark.parametrize("name", ["utf-9", "", "gbk//IGNORE"])
def test_an_unknown_encoding_is_refused(attempt, name):
    assert "iconv -l" in attempt(text(), f'data.encoding="{name}"', status=2).stderr


@pytest.mark.parametrize(
    ("separator", "number"), [(",", "1,234"), (";", "1,234"), (";", "1.234"), ("\t", "1.234")]
)
def test_an_ambiguous_number_needs_the_setting(attempt, out, tmp_path, separator, number):
    def written(as_):
        return text(changed("price", lambda cell: as_ if cell == "0.5" else "3"), separator)

    [message] = errors(attempt(written(number), "data.bad_rows=skip", status=2).stderr)
    assert f'("price"): "{number}" may be a fraction or thousands: set data.decimal' in message
    attempt(written(number), f"data.decimal={'point' if ',' in number else 'comma'}")
    thousands = result(out.rename(tmp_path / "other"))
    attempt(written("1234"))
    assert result(out) == thousands


def test_bad_rows_are_an_error_or_are_skipped_and_counted(attempt, out, clean):
    bad = [["2", *ROWS[1][1:]], ROWS[1][:3], [*ROWS[1][:5], "1,5", ""], [*ROWS[1][:4], "9", "", ""]]
    rows = [HEADER, bad[0], *ROWS[1:50], *bad[1:3], *ROWS[50:], bad[3]]
    [message] = errors(attempt(text(rows[:-1]), "data.holdout=0", status=2).stderr)
    assert 'data:2: column 1 ("label"): "2" is not a label' in message
    assert "skipped 4 bad rows" in attempt(text(rows), "data.bad_rows=skip").stderr
    assert (result(out), summary(out)["bad_rows"]) == (clean, 4)
    out.rename(out.with_name("other"))
    assert attempt(text(rows), "data.bad_rows=skip", ranks=3).stderr.count("skipped 4") == 1
    assert result(out)[0] == pytest.approx(clean[0], abs=1e-5)


def test_stray_quotes_swallow_no_rows(attempt, out):
    notes = {2: '"Best of', 40: 'monitor 27"'}
    rows = "".join(f"{i % 2}\tu\tt\t\t1\t1\t1\t{notes.get(i, '')}\n" for i in range(50))
    content = "\t".join([*HEADER, "note\n"]) + rows
    [message] = errors(attempt(content, "data.bad_rows=skip", status=2).stderr)
    assert "data:4: a quoted cell spans 39 lines" in message
    assert "data.quotes = false" in message
    attempt(content, "data.quotes=false")
    assert summary(out)["samples"] == 40


def archive(member):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as file:
        file.writestr(member, "")
    return packed.getvalue()


REFUSALS = {
    "is damaged or unfinished": b"PAR1\x15\x04\x15",
    "is an Excel xlsx workbook": archive("xl/workbook.xml"),
    "is a zip archive": archive("data.csv"),
    "is JSON": '{"label": 1}\n',
    "the gzip data is cut short": gzip.compress(text().encode())[:-5],
    "something else follows the gzip data": gzip.compress(text().encode()) + b"1,2\n",
    "data:1: the row looks like a sample": text([ROWS[1], *ROWS]),
    "more than 65536 columns": text(ROWS[:9]) + "1," * 70000,
    "more than 65536 ids": text(changed("tags", lambda _: "a|" * 70000, ROWS[:9])),
}


@pytest.mark.parametrize("says", REFUSALS)
def test_what_cannot_be_read_is_named(attempt, says):
    [message] = errors(attempt(REFUSALS[says], status=2).stderr)
    assert says in message


@pytest.mark.parametrize("packed", [False, True])
def test_a_line_of_a_gigabyte_is_refused_in_little_memory(tmp_path, out, packed):
    (tmp_path / "job.toml").write_text(JOB)
    start = (text() + "x" * 99999).encode()
    with (tmp_path / "data").open("wb") as file:
        file.write(gzip.compress(start) + gzip.compress(b"x" * 2**20) * 1024 if packed else start)
        file.truncate(None if packed else 2**30)
    done = subprocess.run(
        training(tmp_path / "job.toml", out),
        capture_output=True,
        text=True,
        timeout=300,
        # AddressSanitizer reserves terabytes.
        preexec_fn=lambda: SANITIZED or resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9)),
    )
    assert done.returncode == 2
    assert "longer than 16.00 MiB" in done.stderr
