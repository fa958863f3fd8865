"""What torch's operators promise, by family. An oracle asks for no more than this.

A user's operator matches none of these, whatever it is called.
"""

import functools
import re
from collections.abc import Callable

from optriage.case.schema import family, is_torchs, kin


def _named(pattern: str) -> Callable[[str], bool]:
    return functools.cache(lambda name: is_torchs(name) and re.search(pattern, name) is not None)


def _of_family(pattern: str) -> Callable[[str], bool]:
    return functools.cache(
        lambda name: is_torchs(name) and bool(re.fullmatch(pattern, family(name)))
    )


# These promise memory, not contents. Packed weights are opaque, with padding that nobody reads.
leaves_memory_unset = _named(
    r"empty|resize|::set(_|\.|$)|_with_dims|_token|data_ptr|prepack|int4pack|_pack_(gemm|4bit|quant)"
)

_returns_workspace = _named(
    r"(ctc_loss|embedding_bag(_forward_only)?|_forward|rnn_layer|batch_norm(?!.*backward).*)(\.|$)"
)
_workspace_varies = _named(
    r"attention(?!.*backward)|dropout|(layer|group|rms)_norm(?!.*backward)|_cell|cudnn|miopen"
)


def is_workspace(operator: str, result_number: int) -> bool:
    """Whether a result is only for the backward pass, and is filled as far as that needs."""
    return result_number > 0 and _returns_workspace(operator)


def is_device_workspace(operator: str, result_number: int) -> bool:
    """Whether each backend lays this result out as it likes."""
    return result_number > 0 and (_returns_workspace(operator) or _workspace_varies(operator))


def differs_by_design(operator: str, result_number: int) -> bool:
    """Whether even the form of this result is each backend's to choose."""
    if is_device_workspace(operator, result_number) or _answers_for_its_backend(operator):
        return True
    return result_number > 0 and _fills_on_request(operator)


# A driver that is left out is another on each backend, and the CPU gives more than it is asked for.
_fills_on_request = _named(r"^aten::(linalg_lstsq|_?unique)")
_answers_for_its_backend = _named(r"^aten::(cudnn_is_acceptable|_nnpack_available|is_vulkan)")

# The CPU sums their weights in float64, and a device that has none in a dtype of its choice.
widens_to_float64 = _named(r"^aten::bincount")

# Their answer is about where and how a tensor is stored, or reaches into its storage.
depends_on_storage = _named(
    r"as_strided|stride|storage|contiguous|resize|::_?set_?(\.|$|data)|_reshape_alias|is_set_to"
    r"|is_(conj|neg|pinned|leaf|inference)|_version|overlap|data_ptr|_has_|_nested_|device|_choice"
    r"|_use_|_debug_|view\.dtype|view_copy\.dtype|view_as_(real|complex)|_dual|_fw_primal"
    r"|_batch_dim|_feature_meta|reinterpret|_alloc_from_pool|mkldnn|_lazy_clone|autocast"
    r"|slice_inverse"
)

# Their answer is about a tensor's dtype.
depends_on_dtype = _named(
    r"nextafter|nan_to_num|_type(\.|$)|can_cast|promote_types|is_(floating_point|complex|signed)"
    r"|type_as|hash|fake_quant|quantize|_amp_|view_as_|bitwise_(left|right)_shift|__[lr]shift"
)

# They treat a sparse tensor's unstored elements as missing, or take a tensor apart.
is_about_layout = _named(
    r"sparse|nested|mkldnn|jagged|padded|_nnz|values|indices|coalesce|dense_dim|_dim[IV]|softmax"
    r"|to_dense|_to_copy|::to\b|_like|::new_|numel|size|resize|backward"
)

# Their gradient is not that of their result, or needs arguments that agree with each other.
# That of ctc_loss takes its input for the result of a log_softmax, and nextafter is all steps.
has_no_true_derivative = _named(r"backward|fake_quant|detach|::data$|_jvp|ctc_loss|nextafter")

# torch's docs warn that their gradient may be NaN where a reflector is singular.
may_have_nan_gradient = _named(r"householder_product|orgqr")

# They take only such matrices, and their derivative is defined on that set.
takes_triangles = _named(r"cholesky_(inverse|solve)|triangular")
takes_hermitians = _named(r"cholesky(_ex)?(\.|$)|eigh|eigvalsh|ldl")


def has_conventions(operator: str) -> bool:
    """Whether its gradient may rightly differ from finite differences."""
    kinds = has_no_true_derivative, takes_triangles, takes_hermitians, has_many_answers, scatters
    return any(kind(operator) for kind in kinds) or "embedding" in operator


returns_status = _named(r"_ex(\.|$)")

# Only torch calls them, with arguments that it has made to agree, so they check little.
is_internal = _named(r"(back|_for)ward|::_(?!_|foreach)|::(native|slow|thnn|mkldnn)_|^(?!aten::)")

aliases_by_design = _named(r"prepack|unsafe|::lift|::set(\.|$)|_fw_primal|_make_dual")

_STATE = re.compile(r"running_|workspace|reserve")


def is_state(operator: str, parameter: str) -> bool:
    """Whether an argument is there to be updated, though the schema omits that."""
    return is_torchs(operator) and _STATE.search(parameter) is not None


is_backward = _named(r"backward|_grad(\.|$)")
_SAVED = re.compile(r"buffer|out(put)?|result|total(_weight)?|log_alpha|save_\w+|mean|rstd")


def is_saved(operator: str, parameter: str) -> bool:
    """Whether an argument has to be what the forward pass made of the others."""
    return is_backward(operator) and _SAVED.fullmatch(parameter) is not None


_is_scaffolding = _named(
    r"^(_test|prims|inductor|export|static_runtime)::|::_test_|::_foobar|constrain|_assert"
)


def owes_a_result(operator: str) -> bool:
    """Whether anyone relies on its values. torch's test operators are odd on purpose."""
    return not _is_scaffolding(operator)


# Each set shares a kernel or a formula, and so its bugs.
_SHARED_CODE = (
    (r"(var|std)(_mean)?", "var"), (r"tri[lu]", "tril"), (r"(log_)?softmax", "softmax"),
    (r"fmod|remainder", "fmod"), (r"m(ax|in)imum", "maximum"), (r"l(in|og)space", "linspace"),
    (r"gcd|lcm", "gcd"), (r"fused_adamw?", "fused_adam"), (r"add|sub", "add"),
    (r"(slog)?det", "det"), (r"(add|badd)?b?m[mv]", "mm"), (r"[cp]dist", "cdist"),
    (r"\w*fbgemm\w*fp16\w*", "fbgemm_fp16"), (r"\w*fp16\w*", "fp16"),
    (r"or[gm]qr|householder_product", "householder_product"),
    (r"(fft_\w+)[2n]", r"\1n"), (r"(upsample)_\w+2d_aa", r"\1_aa"),
)  # fmt: skip


@functools.cache
def code_family(operator: str) -> str:
    """Returns the name that it shares with all the operators that are computed alike."""
    if not is_torchs(operator):
        return family(operator)
    for pattern, name in _SHARED_CODE:
        if found := re.fullmatch(pattern, family(operator)):
            return found.expand(name)
    return kin(operator)


# The forward-mode formulas of each pair take the same by-product for a constant.
_SHARED_BY_PRODUCTS = {"batch_norm": "layer_norm", "group_norm": "layer_norm", "solve": "det"}


def by_product_family(name: str) -> str:
    """Joins the code families whose second derivatives in forward mode go wrong together."""
    return _SHARED_BY_PRODUCTS.get(name, name)


# They move or pick values and compute none, so any difference is a fault.
_moves_values = _of_family(
    r"copy|clone|to|cat|concat\w*|[hvd]?stack|(constant_|reflection_|replication_)?pad(_nd|[123]d)?"
    r"|index(_select|_fill|_copy)?|gather|take\w*|embedding|masked_(fill|select|scatter)|where|fill"
    r"|clamp(_min|_max)?|clip|f?(max|min)(imum)?|a(max|min)|aminmax|relu|flip\w*|roll|rot90|tri[lu]"
    r"|repeat\w*|tile|diag\w*|(select|slice|diagonal)(_scatter)?|narrow|permute|transpose|t|reshape"
    r"|view|expand|unfold|(un)?squeeze|flatten|(\w+_)?split\w*|chunk|unbind|pixel_(un)?shuffle"
    r"|channel_shuffle|neg|sort|im2col|zeros?(_like)?|ones(_like)?|full(_like)?|eye"
)


def is_exact(operator: str) -> bool:
    """Whether the operator only moves values. A quantized `cat` or `relu` may well compute."""
    return operator.startswith("aten::") and _moves_values(operator)


# NaN in, NaN out is part of their definition, as it is for elementwise operators.
propagates_nan = _of_family(r"f?(max|min)(imum)?|a(max|min)|aminmax|cum(max|min)")

# Which of several equal elements their indices point at is left open.
breaks_ties_freely = _named(
    r"sort|topk|max(?!imum)|min(?!imum)|median|mode|kthvalue|unique|embedding_bag|pool"
)

# C++ leaves their results open for some integers, or they round as they like.
is_loose_on_integers = _named(r"div|remainder|fmod|shift|pow|lcm|sample|space|range|pool")

# With a repeated index, the last write wins, and the order of writes is left open.
scatters = _named(r"index_put|index_copy|::put|::scatter|unpool")

# Signs, pivots and the order of eigenvalues are left open; so is a hash.
has_many_answers = _named(
    r"svd|(?<![a-z])(eig|qr)|::_?(linalg_)?lu(_factor|_with|\.|$)|ldl_factor|geqrf|lstsq|det\.|::_linalg_"
    r"|_ex(\.|$)|hash|unique"
)
