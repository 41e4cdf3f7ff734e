"""What `cmake --install` leaves, used from another folder by programs that know nothing else."""

import re
import shlex
import shutil

import pytest

from programs import BUILD, ROOT, TBE, on_ranks, run, train


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def library(prefix):
    return next(prefix.rglob("libtbe.so"))


def build_in_c(prefix, name, folder):
    libraries = library(prefix).parent
    ask = ["env", f"PKG_CONFIG_PATH={libraries}/pkgconfig", "pkg-config", "--cflags", "--libs"]
    flags = [*shlex.split(run(*ask, "tbe").stdout), f"-Wl,-rpath,{libraries}"]
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    run("cc", *strict, ROOT / f"examples/c/{name}.c", *flags, "-o", folder / name)
    return folder / name


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_c_example_builds_with_pkg_config_and_learns(prefix, tmp_path, ranks):
    lines = sorted(run(*on_ranks(ranks), build_in_c(prefix, "train", tmp_path)).stdout.splitlines())
    assert lines == [f"rank {rank} pools 1.000 and 1.000" for rank in range(ranks)]


def test_the_c_predictor_gives_the_scores_of_predict(prefix, job, out, tmp_path):
    train(job, out)
    (data := tmp_path / "new.csv").write_text(
        "user,item,price,tags\nu1,i1,9.5,tag3|tag17\nu1,i2,120,tag4\n"
    )
    expected = map(float, run(TBE, "predict", out, data, "--out", "-").stdout.split()[1:])
    program = build_in_c(prefix, "score", tmp_path)
    scores = map(float, run(program, out).stdout.split())
    assert list(scores) == pytest.approx(list(expected), abs=1e-5)
    assert "no checkpoint" in run(program, prefix, status=1).stderr


def test_the_mpi_example_builds_with_cmake_and_trains_a_model_on_each_half(prefix, tmp_path):
    source = shutil.copytree(ROOT / "examples/mpi", tmp_path / "source")
    run("cmake", "-S", source, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    assert sorted(run(*on_ranks(3), tmp_path / "build/trainer").stdout.splitlines()) == [
        "rank 0 of 1 pools 2.000 and 2.000",
        "rank 0 of 2 pools 1.000 and 1.000",
        "rank 1 of 2 pools 1.000 and 1.000",
    ]


def test_the_shampoo_example_builds_with_cmake_and_solves_its_problem(prefix, tmp_path):
    source = shutil.copytree(ROOT / "examples/shampoo", tmp_path / "source")
    run("cmake", "-S", source, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    assert run(*on_ranks(2), tmp_path / "build/fit").stdout == "1.00 2.00 3.00 4.00\n" * 2


def test_each_header_stands_alone_and_pulls_in_no_other_library(prefix):
    headers = sorted((prefix / "include/tbe").iterdir())
    assert len(headers) == len(list((ROOT / "include/tbe").iterdir()))
    for header in headers:
        command = ["c++", "-std=c++20", "-fsyntax-only", "-H", f"-I{prefix}/include", "-xc++"]
        included = run(*command, header).stderr.replace(str(prefix), "")
        assert not re.search(r"/(mpi\.h|cuda|nccl|boost/|fmt/|hwy/)", included)


def test_the_library_exports_its_api_alone_and_links_no_blas(prefix):
    symbols = run("nm", "--dynamic", "--defined-only", "--demangle", library(prefix)).stdout
    names = [line.split(maxsplit=2)[2] for line in symbols.splitlines()]
    assert [
        name for name in names if not re.match(r"(typeinfo (name )?for )?tbe(_|::)", name)
    ] == []
    declared = re.findall(r"\b(tbe_\w+)\(", (prefix / "include/tbe/tbe.h").read_text())
    assert set(declared) == {name for name in names if name.startswith("tbe_")}
    assert not re.search("blas|torch|python|libcu", run("readelf", "-d", library(prefix)).stdout)


def test_both_programs_are_installed(prefix):
    for name in ["tbe", "tbe-worker"]:
        assert run(prefix / "bin" / name, "--version").stdout.startswith(name)


def test_a_missing_library_is_named_by_its_package(tmp_path):
    hidden = ["-DCMAKE_DISABLE_FIND_PACKAGE_hwy=ON", "-DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON"]
    done = run("cmake", "-S", ROOT, "-B", tmp_path, *hidden, status=1)
    assert "apt-get install libopenmpi-dev libhwy-dev" in done.stderr
