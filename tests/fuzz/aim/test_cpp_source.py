import pytest

from opfuzz._aim.cpp_source import definitions_in


def functions(source):
    return [one.name for one in definitions_in(source) if one.is_function]


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("namespace a::b { namespace { int f() {} } int g() {} }", "a::b::f a::b::g"),
        ("namespace a { inline namespace CPU_CAPABILITY { void f() {} } }", "a::f"),
        ('extern "C" { int f(void) { return 1; } } extern "C" int g() {}', "f g"),
        ("template <class T = int, int N = (1 > 2)> std::tuple<T, T> f(T x = {}) {}", "f"),
        ("template <> void f<float>(std::function<void(int)> g) {}", "f"),
        ("struct TORCH_API S final : B<void(int)> { S() : a{1}, b(2) {} ~S() {} };", "S::S S::~S"),
        ("class S { public: int f() const noexcept(true) { return 1; } int x{0}; };", "S::f"),
        ("struct S { bool operator<(S o) {} int operator()(int) {} };", "S::operator S::operator"),
        ("Tensor& S<T>::f(int x) {} auto g() -> decltype(h(1)) {}", "S::f g"),
        ("struct S* f() {} enum class E { a = g(1) }; int t[] = {g(1)};", "f"),
        ("C10_LAUNCH_BOUNDS_1(256) __global__ void __launch_bounds__(1) k(int* x) {}", "k"),
        ("REGISTER_DISPATCH(stub, &k) PUSH(1) namespace n { void f() {} }", "n::f"),
        ("TORCH_IMPL_FUNC(add_out)(const Tensor& x) {}", "structured_add_out::impl"),
        ("TORCH_META_FUNC2(add, Tensor)(const Tensor& x) {}", "structured_add_Tensor::meta"),
        ('void f() { "}"; \'}\'; R"x(")})x"; 1\'000; /* } */ // }\n} void g() {}', "f g"),
        ("void f() {\n#if A\nif (a) {\n#else\nif (b) {\n#endif\n} } void g() {}", "f g"),
        ("#define BEGIN \\\n {\nvoid f() { auto l = [&](int) { return 1; }; }", "f"),
        ('TORCH_LIBRARY(mine, m) { m.def("f", f); }', ""),
        ("} void f( { template < operator", ""),
    ],
)  # fmt: skip
def test_functions_get_the_names_of_their_symbols(source, names):
    assert functions(source) == names.split()


def test_macros_and_constants_are_named_and_lines_are_counted():
    source = (
        "#define A(x) \\\r\n  x\r\nconstexpr int b[] = {1};\r\n/*\n*/ static int\nf() {\n  A(1);\n}"
    )
    macro, constant, function = definitions_in(source)
    assert (macro.name, constant.name, constant.first_line) == ("A", "b", 3)
    assert (function.first_line, function.last_line, function.may_be_inlined) == (6, 8, True)
    assert function.mentions("A") and not function.mentions("b")
