"""The table of operations: what each one does with its inputs, and what those must be.

Operations have the names of their nodes, without "Backward0". A call that makes no node of its own,
such as `flatten`, is listed under the same kind of name. Rules need no torch, so the table is
written out, and a test holds it to torch's own tags and schemas. Of an operation that is not
listed, such as a custom Function, nothing is known, and no rule may assume anything.
"""

import re
from functools import cache
from typing import Literal

LEAF = "AccumulateGrad"
COMPILED = "CompiledFunctionBackward"

# By properties, the operations that have exactly these.
_ROWS = {
    # Each element of the result comes from the same element of each input.
    "elementwise": """
        Angle Asinh Atan ConjPhysical Copysign Cos Deg2Rad Digamma Erfinv Fmod Frac Frexp Hardshrink
        Hardswish I0 Igamma Igammac Ldexp LeakyRelu Lgamma Mvlgamma Nextafter Polygamma PreluKernel
        Rad2Deg Remainder Sin Sinc Softshrink SpecialEntr SpecialErfcx SpecialI0E SpecialI1
        SpecialI1E SpecialLogNdtr SpecialNdtri SpecialZeta""",
    "elementwise commutes": "Hypot Logaddexp Logaddexp2",
    "elementwise linear adds commutes": "Add",
    "elementwise linear adds": "Sub Rsub Subtract",
    "elementwise linear": "Neg",
    "elementwise multiplies scales commutes": "Mul",
    "elementwise multiplies scales steep": "Div Divide TrueDivide Truediv",
    "elementwise multiplies scales": "Multiply",
    "elementwise multiplies": "Addcmul Addcdiv Lerp",
    "elementwise distance": "Abs Pow Square",
    "elementwise distance steep": "Sqrt",
    # A steep one's slope has no bound, even where its result is modest.
    "elementwise steep": "Reciprocal Rsqrt Acos Acosh Asin Atanh Atan2 Tan Sinh Cosh Logit",
    "elementwise steep logarithm": "Log Log2 Log10 Log1P Xlogy SpecialXlog1Py",
    # These are flat everywhere, beyond a bound, or far out on one side.
    "elementwise stairs": "Round Floor Ceil Trunc Sign Sgn",
    "elementwise clamps": "Relu Threshold Clamp Clip ClampMin ClampMax Hardtanh Hardsigmoid",
    "elementwise clamps commutes": "Maximum Minimum Fmax Fmin",
    "elementwise saturates": "Sigmoid LogSigmoid Tanh Softplus Gelu Silu Elu Celu Mish Erf Erfc",
    "elementwise saturates steep": "Exp Exp2 Expm1",
    # A mask sends a gradient of exactly zero to what it leaves out.
    "elementwise masks": "Where MaskedFill NanToNum",
    "elementwise pools": "NativeDropout",
    # A loss that compares takes two tensors of any shapes that broadcast.
    "elementwise loss compares distance": "MseLoss L1Loss SmoothL1Loss HuberLoss",
    "elementwise loss compares": "SoftMarginLoss PoissonNllLoss GaussianNllLoss KlDiv",
    "elementwise loss likelihood": "BinaryCrossEntropyWithLogits",
    "elementwise loss likelihood steep logarithm": "BinaryCrossEntropy",
    "loss likelihood": "NllLoss NllLoss2D CtcLoss CudnnCtcLoss",
    "reduction loss compares distance": "Dist",
    # These give the same values in another shape, order or dtype. To reshape is to keep each once.
    "rearranges reshapes": """
        View UnsafeView ReshapeAlias Reshape Flatten Clone Contiguous Alias Squeeze Unsqueeze""",
    "rearranges reshapes transposes": "Permute Transpose T",
    "rearranges": "Expand ToCopy Float Double Half Bfloat16",
    # One that converts takes only a shape, dtype or device from its second tensor.
    "rearranges converts": "ExpandAs ViewAs ReshapeAs",
    "rearranges converts moves": "To TypeAs",
    "rearranges moves": "Cuda Xpu",
    "rearranges reads": "Cpu",
    "aliases": "Detach Data",
    # These take some of the values, or put several tensors together.
    "picks indexes": "Select Slice Narrow IndexSelect Gather Take AsStrided Getitem",
    "picks indexes masks": "Index",
    "picks masks reads": "MaskedSelect",
    "picks joins": "Cat Stack",
    "picks": "Split SplitWithSizes Chunk Unbind Diagonal Unfold Embedding Repeat Flip Roll",
    "assigns": "CopySlices IndexCopy Scatter SelectScatter SliceScatter",
    "assigns masks": "IndexPut IndexPutImpl",
    # What a pool gives lies between the least and the greatest of its inputs, as a rule.
    "reduction linear totals": "Sum",
    "reduction linear totals masks": "Nansum",
    "reduction linear totals pools": "Mean Nanmean",
    "reduction pools": "Max Min Amax Amin Aminmax",
    "reduction distance": "Norm LinalgVectorNorm",
    "reduction steep": "Std StdMean",
    "reduction": "Logsumexp Prod Var VarMean",
    "reduction commutes": "Dot",
    "pools": """
        AvgPool2D AvgPool3D AdaptiveAvgPool2D AdaptiveAvgPool3D AdaptiveMaxPool2D AdaptiveMaxPool3D
        MaxPool2DWithIndices MaxPool3DWithIndices UpsampleNearest1D UpsampleNearest2D
        UpsampleNearest3D UpsampleLinear1D UpsampleBilinear2D UpsampleTrilinear3D""",
    # A layer mixes features by a matrix product.
    "layer multiplies": "Addmm Mm Mv Addmv Bmm Baddbmm Convolution Linear",
    "layer multiplies recurrent": "MkldnnRnnLayer CudnnRnn MiopenRnn LstmMps",
    "attention multiplies": """
        ScaledDotProductFlashAttentionForCpu ScaledDotProductFlashAttention
        ScaledDotProductEfficientAttention ScaledDotProductCudnnAttention""",
    "softmax": "Softmax LogSoftmax SafeSoftmax",
    "normaliser multiplies steep": "NativeLayerNorm NativeGroupNorm FusedRmsNorm",
    "normaliser multiplies steep across-batch": "NativeBatchNorm CudnnBatchNorm MiopenBatchNorm",
    "steep": "LinalgSvd LinalgEigh LinalgInvEx LinalgSolveEx LinalgCholeskyEx LinalgSlogdet Cdist",
    # These make new tensors. A template lends only its shape, dtype and device. One that builds
    # takes its values from Python, and an unfilled one holds whatever was in the memory.
    "template": "ZerosLike OnesLike NewZeros NewOnes New",
    "template builds": "FullLike NewFull",
    "template builds copies": "NewTensor",
    "template unfilled": "EmptyLike NewEmpty NewEmptyStrided",
    "template random": "RandLike RandnLike RandintLike",
    "unfilled": "Empty EmptyStrided",
    "builds": "Full ScalarTensor Setitem",
    "builds copies": "Asarray",
    "builds copies moves": "Tensor AsTensor",
    # These may draw from a generator. In place, one that overwrites ignores the earlier values.
    "random": """
        Rand Randn Randint Randperm Exponential GumbelSoftmax Lstm Gru RnnTanh RnnRelu
        ScaledDotProductAttention MultiHeadAttentionForward""",
    "random chooses": "Bernoulli Multinomial Poisson",
    "random dropout": "Dropout Dropout1D Dropout2D Dropout3D",
    "random overwrites": "Normal Uniform Random KaimingUniform",
    "overwrites": "Fill Zero Constant",
    "overwrites moves": "Copy",
    # The host needs a tensor's values for these, if only to know the size of the result.
    "reads": """
        Item Tolist Numpy Array Repr Format Equal Allclose IsNonzero Nonzero Argwhere Unique
        UniqueConsecutive Bincount""",
}


def tabulate(rows: dict[str, str]) -> dict[str, frozenset[str]]:
    """Return the properties of each operation, and refuse one that is listed twice."""
    table: dict[str, frozenset[str]] = {}
    for properties, names in rows.items():
        for name in names.split():
            if name in table:
                raise ValueError(f"{name} is in the table of operations twice")
            table[name] = frozenset(properties.split())
    return table


TABLE = tabulate(_ROWS)


def having(*properties: str) -> frozenset[str]:
    """Return the operations that have any of these properties."""
    if unknown := set(properties).difference(*TABLE.values()):
        raise ValueError(f"no operation has the property {unknown.pop()!r}")
    return frozenset(name for name, held in TABLE.items() if not held.isdisjoint(properties))


Meaning = Literal["scores", "log-probabilities", "probabilities", "signs"]

EXPECTS: dict[str, tuple[Meaning | None, ...]] = {
    "cross_entropy": ("scores", "probabilities"),
    "binary_cross_entropy_with_logits": (None, "probabilities"),
    "multilabel_soft_margin_loss": (None, "probabilities"),
    "nll_loss": ("log-probabilities",),
    "ctc_loss": ("log-probabilities",),
    "kl_div": ("log-probabilities", "probabilities"),
    "soft_margin_loss": (None, "signs"),
    "hinge_embedding_loss": (None, "signs"),
    "cosine_embedding_loss": (None, None, "signs"),
}
"""What a loss takes its arguments to mean, where torch accepts any values without a word."""

Domain = Literal["not zero", "above zero", "above -1", "within 1", "inside 1"]

DOMAINS: dict[str, tuple[str, Domain]] = {
    "Div": ("other", "not zero"),
    "NllLoss": ("total_weight", "not zero"),
    "NllLoss2D": ("total_weight", "not zero"),
    "Log": ("self", "above zero"),
    "Log2": ("self", "above zero"),
    "Log10": ("self", "above zero"),
    "Xlogy": ("other", "above zero"),
    "Log1P": ("self", "above -1"),
    "Acos": ("self", "within 1"),
    "Asin": ("self", "within 1"),
    "Atanh": ("self", "inside 1"),
}
"""A tensor that the node saves, and where its values must lie for the result to be finite."""

COMMUTATIVE = frozenset(f"{name}Backward0" for name in having("commutes"))
COMMUTATIVE_OPERATIONS = frozenset(f"aten::{name.lower()}" for name in having("commutes"))
"""The same, as forward operations."""

VARIADIC = frozenset(f"{name}Backward0" for name in having("joins"))
"""These take a list, so one more input shifts the slots of those after it."""

CASTS = frozenset({"ToCopyBackward0", "aten::to", "aten::_to_copy", "aten::type_as"})

PARAMETER_FORMS = frozenset({LEAF, "TBackward0", *CASTS})
"""A part made only of these is a parameter as a layer uses it: as it is, transposed or cast."""

RESHAPES = frozenset(
    {
        "CloneBackward0",
        "ReshapeAliasBackward0",
        "UnsafeViewBackward0",
        "ViewBackward0",
        "aten::contiguous",
    }
)
"""Torch picks among these by whether a tensor can be viewed in a shape or must be copied."""

# Each of these stands for a whole region of the program, whose insides autograd does not show.
OPAQUE = {
    COMPILED: "torch.compile",
    "DifferentiableGraphBackward": "TorchScript",
}


@cache
def bare_name(op: str) -> str:
    """Return a node's name in the table: "Softmax" for SoftmaxBackward0."""
    return re.sub(r"(?<=.)Backward\d*$", "", op)
