import sys

import pytest
from msgspec.structs import replace

from opfuzz._aim.resolve import resolve_aim
from opfuzz._catalog.operators import NothingToFuzz
from opfuzz._native.function_names import names_matching, names_of
from opfuzz._native.libraries import library_at
from optriage.base.errors import InputError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the extension is built for Linux")


@pytest.fixture
def aim(extension, stored):
    def resolve(*globs, ref=None):
        build = replace(stored.build, libraries=(str(extension.library),))
        return resolve_aim(build, globs, ref)

    return resolve


def watched(aim):
    """Maps each goal to the symbols that have a breakpoint for it. A stand-in's has a `?`."""
    found = {goal.name: set() for goal in aim.goals}
    for path, sites in aim.sites.items():
        for address, number in sites:
            mark, name = aim.marks[number], names_of(library_at(path).name_at(address))[0]
            found[aim.goals[mark.goal].name].add(name + "?" * mark.is_caller)
    return found


@pytest.mark.parametrize("debug", ["-g0", "-g", "-gdwarf-4"])
def test_changes_lead_to_their_machine_code_wherever_it_is_inlined(extension, aim, debug):
    extension.edit("many.cpp", "  if (width > size) return 0;\n", "")
    extension.edit("many.cpp", "float obsolete(float x) { return x; }\n", "")
    extension.commit()
    extension.edit("util.h", "2 * x", "5 * x")
    extension.edit("many.cpp", "SCALE 3", "SCALE 4")
    extension.edit("many.cpp", "x * x + 7", "x * x + 8")
    extension.edit("many.cpp", "return x + 1;", "return x  +  1; /* no change */")
    extension.edit("many.py", "vector", "list")
    (extension.folder / "new é.cu").write_text("void unbuilt() {}")
    extension.build(debug)
    found, doubt = aim(ref="HEAD~1"), "?" * (debug == "-g0")
    assert watched(found) == {
        "mine::window": {f"op_0{doubt}"},
        "doubled": {f"op_1{doubt}"},
        "SCALE": {"op_2?"},
        "mine::rare": {"mine::rare"},
        "unbuilt": set(),
    }
    assert [remark.partition(": ")[2] for remark in found.remarks] == [
        "mine::obsolete.",
        "many.py.",
    ]


def test_a_glob_finds_templates_and_with_debug_lines_inlined_functions(extension, aim):
    extension.build("-g")
    assert watched(aim("rare", "mine::win*", "rare<long>", "op_2[0-1]")) == {
        "rare": {"mine::rare"},
        "mine::win*": {"op_0"},
        "rare<long>": {"mine::rare"},
        "op_2[0-1]": {"op_20", "op_21"},
    }


@pytest.mark.parametrize(
    "symbol",
    [
        b"_ZN2at6native12_GLOBAL__N_13fooIfEEvl.cold",
        b"_ZN2at6native4AVX23fooEv",
        b"_ZZN2at6native3fooEvENKUlvE_clEv",  # its lambda
        b"_ZN3c104wrapIXadL_ZN2at6native3fooEvEEE4callEv",  # as TORCH_FN wraps it
    ],
)
def test_copies_of_a_function_go_by_its_name(symbol):
    for glob in ("foo", "native::foo", "at::native::f*", "*foo*"):
        assert names_matching(glob, symbol) == ["at::native::foo"]
    assert names_matching("fo", symbol) == []


def test_wrong_input_is_said_plainly(extension, aim, tmp_path_factory, monkeypatch):
    extension.build()
    with pytest.raises(InputError, match=r"matches '\*sparre\*'; did you mean spare\?"):
        aim("*sparre*")
    with pytest.raises(InputError, match="if it is inlined, build with -g"):
        aim("window")
    with pytest.raises(InputError, match="needs a function's name"):
        aim("")
    for ref in ("nowhere", "--output=file", "HEAD..HEAD", "^HEAD", ""):
        with pytest.raises(InputError, match="names no commit"):
            aim(ref=ref)
    with pytest.raises(NothingToFuzz, match="Nothing differs between HEAD and"):
        aim(ref="HEAD")
    extension.edit("many.cpp", "namespace mine {", "// Hello\nnamespace mine {")
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))  # the library's checkout then counts
    with pytest.raises(NothingToFuzz, match=r"Only comments or spacing changed in: many\.cpp"):
        aim(ref="HEAD")
    (extension.folder / ".git").rename(extension.folder / "gone")
    with pytest.raises(InputError, match="has to run in a git checkout"):
        aim(ref="HEAD")


def test_on_the_simulator_a_helper_leads_to_the_kernels_that_call_it(extension, stored):
    triton = "@triton.jit\ndef half(x): return x / 2\n@triton.jit\ndef scale(x): half(x)\n"
    (extension.folder / "many.py").write_text(triton)
    cuda = "__device__ int at() { return 2; }\n__global__ void flip() { at(); }\n"
    (extension.folder / "flip.cu").write_text(cuda)
    extension.git("add", ".")
    extension.commit()
    extension.edit("many.py", "2", "3")
    extension.edit("flip.cu", "2", "3")
    extension.edit("many.cpp", "namespace mine {", "void flip() {}\nnamespace mine {")  # its stub
    extension.build()
    traits = replace(stored.build.traits, type="cudasim")
    build = replace(stored.build, libraries=(str(extension.library),), traits=traits)
    aim = resolve_aim(build, (), "HEAD")
    launches = {(aim.goals[mark.goal].name, mark.kernels) for mark in aim.marks if mark.kernels}
    assert launches == {("at", "flip"), ("half", "half"), ("half", "scale")}
