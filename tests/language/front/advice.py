"""Mistakes, the advice that each gets, and the value of the program that follows the advice.

`«wrong»` is replaced by the first code that the Help text quotes, and `«wrong|right»` by `right`.
A text without a function `f` is the body of one that takes `x`, `y` and `m`. An oracle reads the
arguments that it names. `¦` stands for `|`, and a first line `-- NAME=N` replaces a constant.
"""

import numpy as np

HEAD = "const N = 2\nfn f(x : ℝ[a: 4], y : ℝ[b: 4], m : ℝ[a: 4, b: 4]) =\n  "
X = np.array([-800.0, 0.0, 0.5, 40.0])
INPUTS = {"x": X, "y": np.array([-800.0, 3.0, -1.5, 2.0]), "m": np.arange(16.0).reshape(4, 4) - 4.5}

F = "fn f(x : ℝ[a: 4]) = "
ANY = "dim T\nfn g(x : ℝ[a: T]) = "
SCALE = "module M {\n  param w : ℝ init = constant(3)\n  fn apply(x : ℝ[...]) = w * x\n}\n"
GENERIC = "module M{K : dim} {\n  param w : ℝ init = constant(3)\n  fn apply(x : ℝ[K]) = w * x\n}\n"
TEMPLATE = "module M{K : nat} {\n  param w : ℝ init = ones\n  fn apply(x : ℝ[4]) = K * w * x\n}\n"
TREE = "fn f(θ : params M, x : ℝ[a: 4]) = "
NET = "\n}\nfn f(θ : params Net, x : ℝ[a: 4]) = Net.apply(θ, x)"
USING = "module Net {{\n  use m : {}\n  fn apply(x : ℝ[4]) = m.apply(x)" + NET.replace("}", "}}")
NN = 'import "std/nn.psk" as nn\n'
DRAWS = "fn f(x : ℝ[a: 4], k : key) uses Rand =\n  "
ADAMW = "optimizer adamw { }"
RUN = (
    SCALE.replace("{", "{{").replace("}", "}}")
    + "{}\ntraining run {{\n  model = {}\n  objective = {}\n  optimizer = adamw\n  {}\n}}\n"
    + "fn f(θ : params M, x : ℝ[a: 4]) -> ℝ = sum(M.apply(θ, x))"
)


def rms(x):
    return np.sqrt(np.mean(x**2) + 1e-5)


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


# What other languages write.
HABITS = [
    ("«x ** 2»", "a power", lambda x: x**2),
    ("x «//» note", "a comment", lambda x: x),
    ("x «#» note", "type", lambda x: x),
    ("x * «.5»", "starts with a digit", lambda x: x / 2),
    ("x * «1.»", "after its point", lambda x: x),
    ("x * «1_000|1000»", "separators", lambda x: 1000 * x),
    ("«2x|2 * x»", "between a number", lambda x: 2 * x),
    ("«if x > 0 then x else 0|where(x > 0, x, 0)»", "by a value", lambda x: x.clip(0)),
    ("«for i in 0..3|iterate(3, λ s. 2 * s, x)»", "`iterate`", lambda x: 8 * x),
    ("«return |»x", "last line", lambda x: x),
    ("«def f(x): x|fn f(x : ℝ[4]) -> ℝ[4] = x»", "`fn f(", lambda x: x),
    ("(«lambda z:|λ z.» z)(x)", "`λ x. e`", lambda x: x),
    ("(λ z« ->|.» z)(x)", "`λ x. e`", lambda x: x),
    ("let «p, q|(p, q)» = (x, y)\n  q", "`let (a, b)", lambda y: y),
    ("let z« : ℝ|» = x\n  z", "no type", lambda x: x),
    ("let z = x« in|\n» z", "next line", lambda x: x),
    ("let z = x«;|»\n  z", "without `;`", lambda x: x),
    ("«|let »z = x\n  z", "`let`", lambda x: x),
    ("sum(«x, axis = 0|axis a, x»)", "`sum(axis batch, x)`", lambda x: x.sum()),
    ("sum(«x, dim = 0|axis a, x»)", "`sum(axis batch, x)`", lambda x: x.sum()),
    ("m[«:, 0|a: 0..4, b: 0»]", "`x[seq: 0..4]`", lambda m: m[:, 0]),
    ("x[a: 1..«|4»]", "both bounds", lambda x: x[1:]),
    ("x[a: 0..4«..| by »2]", "`x[a: 0..4 by 2]`", lambda x: x[::2]),
    ("«x > 0 and x < 1|and(x > 0, x < 1)»", "`and(m, n)`", lambda x: (x > 0) & (x < 1)),
    ("«0 < x < 1|and(0 < x, x < 1)»", "do not chain", lambda x: (x > 0) & (x < 1)),
    ("let «type|kind» = x\n  «type|kind»", "reserved", lambda x: x),
]

# What other libraries call their functions.
NAMES = [
    ("«silu(x)»", "", lambda x: x * sigmoid(x)),
    ("«leaky_relu(x)»", "", lambda x: np.where(x > 0, x, x / 100)),
    ("«logsigmoid(x)»", "", lambda x: -np.logaddexp(0, -x)),
    ("(λ (x, y). «logaddexp(x, y)»)(x, 2 * x)", "", lambda x: np.logaddexp(x, 2 * x)),
    ("«atan(x)»", "", lambda x: np.arctan(x)),
    ("«var(x)»", "", lambda x: x.var()),
    (f"«|{NN}»{F}«rms_norm|nn.rms_norm»(x)", "`nn.rms_norm`", lambda x: x / rms(x)),
    (
        f"«|{NN}»module Net {{\n«|  use m : nn.LayerNorm{{4}}\n»"
        "  fn apply(x : ℝ[4]) = «layer_norm|m.apply»(x)" + NET,
        "`nn.LayerNorm{D}`",
        lambda x: (x - x.mean()) / rms(x - x.mean()),
    ),
    ("«square(x)»", "", lambda x: x**2),
    ("(λ x. «pow(x, 1.5)|x ^ 1.5»)(abs(x))", "`x ^ 1.5`", lambda x: abs(x) ** 1.5),
    ("(λ x. «rsqrt(x)»)(x^2 + 1)", "", lambda x: (x**2 + 1) ** -0.5),
    ("(λ (lo, hi). «clip(x, lo, hi)»)(real(0), real(1))", "", lambda x: x.clip(0, 1)),
    ("x * «pi»", "", lambda x: x * np.pi),
    ("min(x, «inf»)", "", lambda x: x),
    ("(λ x. «x.T»)(m)", "", lambda m: m.T),
    ("«einsum(x, y)|ein[a, b](x * y)»", "`ein[i, j](a * b)`", lambda x, y: np.outer(x, y)),
    ("(λ (a, b). «dot(a, b)»)(m, y)", "", lambda m, y: m @ y),
    ("«flatten(m)|merge(axis a, axis b, m)»", "`merge`", lambda m: m.ravel()),
    ("«x.shape|x»", "part of the type", lambda x: x),
    ("(λ y. «cat(x, y)»)(2 * x)", "", lambda x: np.concatenate([x, 2 * x])),
    ("«arange(3)|real(positions(a: 3))»", "`positions(a: n)`", lambda: np.arange(3)),
    ("(λ i. «index_select(x, i)»)(positions(c: 2) + 2)", "", lambda x: x[2:]),
    ("(λ i. «segment_sum(x, i)»)(index(b: 4, 2 * x))", "", lambda x: [x[:2].sum(), x[2], 0, x[3]]),
    ("let (v, _) = «topk(x, 2)»\n  v", "", lambda x: x[:1:-1]),
    (DRAWS + "let z = «randn(x)»\n  and(z * z < 50, not(z == 0))", "`normal(", lambda: [1] * 4),
    (DRAWS + "let z = «rand(x)»\n  and(z > 0, z < 1)", "`uniform(", lambda: [1] * 4),
    ("«zeros_like(x)»", "", lambda: np.zeros(4)),
    ("«ones_like(x)»", "", lambda: np.ones(4)),
    ("«full_like(x, 2)»", "", lambda: np.full(4, 2)),
    ("grad(λ x. sum(x * «detach(x)»))(x)", "", lambda x: x),
    (
        f"«|{NN}»module Net {{\n«|  use m : nn.Conv1d{{1, 1, 2, weights = ones}}\n»"
        "  fn apply(x : ℝ[4]) = «conv1d|m.apply»([[x]])" + NET,
        "`nn.Conv1d{In, Out, K}`",
        lambda x: [[x[1:] + x[:-1]]],
    ),
    ("«vjp|grad»(λ p. sum(p^2))(x)", "`grad`", lambda x: 2 * x),
    ("«max(axis a, x)»", "along an axis", lambda x: x.max()),
    ("«min(axis a, x)»", "along an axis", lambda x: x.min()),
    ("(λ (a, b). «maximum(a, b)»)(x, -x)", "of two", lambda x: abs(x)),
    ("(λ (a, b). «minimum(a, b)»)(x, -x)", "of two", lambda x: -abs(x)),
    ("«softplsu»(x)", "did you mean", lambda x: np.logaddexp(0, x)),
]

AXES = [
    ("x + «y»", "if they are one axis", lambda x, y: x + y),
    ("«x * y|ein[a, b](x * y)»", "an outer product", lambda x, y: np.outer(x, y)),
    ("fn g(p : ℝ[b: 4]) = p\n" + F + "g(«x»)", "`rename(axis a, b, x)`", lambda x: x),
    ("fn f(x : ℝ[a: 4]) -> ℝ[b: 4] = «x»", "`rename(axis a, b, x)`", lambda x: x),
    (
        "fn g(x : ℝ[a: 4, b: 4]) -> ℝ[b: 4, a: 4] = «x»\nfn f(m : ℝ[4, 4]) = g(m)",
        "`transpose(",
        lambda m: m.T,
    ),
    ("concat(axis b, m, «rename(axis a, c, m)|m»)", "`rename(", lambda m: np.hstack([m, m])),
    (
        "concat(axis a, m, «transpose(m)|transpose(transpose(m))»)",
        "`transpose`",
        lambda m: np.vstack([m, m]),
    ),
    (
        "let y = x[a: 0..2]\n  ein[«a|a, a2»](x * «y»)",
        "if they are two axes",
        lambda x: np.outer(x, x[:2]),
    ),
    ("let y = x\n  ein[a, a2](x * x * «y»)", "only with two", lambda x: np.outer(x * x, x)),
    (
        "let y = x\n  ein[a, a3](rename(axis b, a2, m) * «y»)",
        "say which",
        lambda x, m: np.outer(m.sum(1), x),
    ),
    ("ein[a](«[1, 2]|([1, 2] : ℝ[a: 2])»)", "by a type", lambda: [1, 2]),
    ("sum(axis a, «[1, 2]|([1, 2] : ℝ[a: 2])»)", "by a type", lambda: 3),
    ("ein[«..., |»a](m)", "all the axes", lambda m: m.sum(1)),
    ("rename(axis a, b, «m|rename(axis b, other, m)»)", "free this one", lambda m: m),
    ("merge(axis b, axis a, «m|transpose(m)»)", "`transpose`", lambda m: m.T.ravel()),
    ("«full(x, c: 2)|repeat(c: 2, x)»", "`repeat(a: n, x)`", lambda x: [x, x]),
    ("x + «x[a: 0..1]|x[a: 0]»", "never stretched", lambda x: x + x[0]),
    (
        "solve_triangular(m, «[[x, x]]|transpose([x, x])»)",
        "its columns",
        lambda m, x: np.linalg.solve(np.tril(m), np.stack([x, x], 1)),
    ),
    (
        "«|const H = 2\nconst HD = 2\n»fn f(m : ℝ[4, 4]) = merge_heads(split_heads(m))",
        "`const H`",
        lambda m: m,
    ),
]

NUMBERS = [
    ("sqrt(«2»)", "", lambda: 2**0.5),
    ("x * «2^N»", "", lambda x: 4 * x),
    ("x * («1 / 2|real(1) / 2»)", "`real(1) / 2`", lambda x: x / 2),
    ("x * («2 ^ 0.5»)", "", lambda x: x * 2**0.5),
    ("x * real(«1|1.0» - 0.25)", "in one form", lambda x: 0.75 * x),
    ("x + «positions(a: 4)»", "", lambda x: x + np.arange(4)),
    ("x * («x > 0»)", "", lambda x: x.clip(0)),
    ("x[a: «N + 1|-1»]", "the last position", lambda x: x[-1]),
    ("«(x, y)[0]|let (a, b) = (x, y)\n  a»", "`let (a, b) = …`", lambda x: x),
    ("(1 + x / 1e9) «^ 30000|^ 30000.0»", "`x ^ 30000.0`", lambda x: (1 + x / 1e9) ** 30000),
]

LENGTHS = [
    ("dim T\nfn f(x : ℝ[a: «T|2*T»]) = x[a: 0..«T|2*T» by 2]", "`2*N`", lambda x: x[::2]),
    (
        "dim T\nfn f(x : ℝ[a: «T|2*T»]) = windows(axis a, w: 2, x, stride = 2)",
        "`2*N`",
        lambda x: x.reshape(2, 2),
    ),
    (
        "dim T\nfn f(x : ℝ[a: T«| + 2»]) = windows(axis a, w: 3, x)",
        "`N + 2`",
        lambda x: [x[:3], x[1:]],
    ),
    (
        "dim T«| <= 4»\nfn f(x : ℝ[a: T], y : ℝ[a: 4]) = x + y[a: 0..T]",
        "`dim T <= N`",
        lambda x, y: x + y,
    ),
    (
        "dim T«| <= 4»\nstatic assert T <= 4\nfn f(x : ℝ[a: T]) = x",
        "constrains nothing",
        lambda x: x,
    ),
    ("dim T\nfn f(x : ℝ[a: «T|2*T»]) = x[a: 0..«T / 2|T»]", "the quotient", lambda x: x[:2]),
    ("«-- T=4\n|»dim T\nfn f(x : ℝ[T]) = x", "when an entry runs", lambda x: x),
    ("dim T\nfn f(x : ℝ[T]) = x / «T|sum(ones(a: T))»", "`sum(ones(a: T))`", lambda x: x / 4),
    ("fn f(x : ℝ[a: «2^2|2 * 2»]) = x", "`+ - * /`", lambda x: x),
    ("fn f«|{T : dim}»(x : ℝ[T]) = x", "declare it", lambda x: x),
    ("fn f«{S : shape}|»(x : ℝ[...]) = x", "`...`", lambda x: x),
    ("«|const K = 4\n»const M = K\n«const K = 4\n|»fn f(x : ℝ[M]) = x", "above this", lambda x: x),
    ("«dim T|const T = 4»\nconst C = sqrt(T)\n" + F + "C * x", "a `const` is one", lambda x: 2 * x),
]

FUNCTIONS = [
    ("fn g(x : ℝ[a: 4]) = sum(x^2)\n" + F + "grad(«g»)(x)", "a lambda", lambda x: 2 * x),
    ("«max(training, x)|where(training, 2 * x, x)»", "`where(training, a, b)`", lambda x: x),
    (
        "«|let c = cumsum(axis a, x)\n  »"
        "iterate(1, λ s. s + «cumsum(axis a, x)|c», x, until = λ s. s > 0)",
        "before the `iterate`",
        lambda x: x + x.cumsum(),
    ),
    (
        "grad(λ p. sum(custom_grad(λ u. u * «p|stop_grad(p)», λ (u, z, dz). 2 * dz, p)))(x)",
        "the last argument",
        lambda: np.full(4, 2),
    ),
    ("fn f(x«| : ℝ[...]») = x", "annotate it", lambda x: x),
    ("fn f(x«| : ℝ[...]») = -x", "annotate a function's", lambda x: -x),
    ("fn g(p : ℝ[...]) = p\n" + F + "g(p«:| =» x)", "`name = value`", lambda x: x),
    ("(λ «p|(p, q)». p)(x, y)", "for each name", lambda x: x),
    ("iterate(2, «x|λ s. 2 * s», x)", "`λ s. s2`", lambda x: 4 * x),
    ("iterate(2, λ «(s, t)|s». 2 * s, x)", "`λ s. s2`", lambda x: 4 * x),
    (
        "let (s, _) = scan(axis a, λ (s, z). «s + z|(s + z, ())», 0, x)\n  s",
        "`(next, ())`",
        lambda x: x.sum(),
    ),
    (
        "fn f(x : ℝ[a: 4], k : key) «|uses Rand »= dropout(0.5, k, x)",
        "`uses Rand`",
        lambda x: x,
    ),
    ("fn f(x : ℝ[a: 4]) = «λ p. x|(λ p. x)(x)»", "apply it", lambda x: x),
    (
        "grad(λ p. sum(p * one_hot(argmax(«p|stop_grad(p)»))))(x)",
        "`argmax(stop_grad(z))`",
        lambda x: x == x.max(),
    ),
    (
        "grad(λ p. sum(p * «|stop_grad(»iterate(1, λ s. s, p, until = λ s. s > 0)«|)»))(x)",
        "`stop_grad`",
        lambda x: x,
    ),
]

MODULES = [
    (SCALE + TREE + "M.apply(«|θ, »x)", "first argument", lambda x: 3 * x),
    (SCALE + TREE + "«θ.w * x|M.apply(θ, x)»", "own functions", lambda x: 3 * x),
    (SCALE + TREE + "«M|M.apply»(θ, x)", "`M.apply(…)`", lambda x: 3 * x),
    (
        SCALE
        + "module Net {\n  use s : «Net|stack{2}(M)»\n  fn apply(x : ℝ[4]) -> ℝ[4] = s.apply(x)"
        + NET,
        "`stack{N}(M)`",
        lambda x: 9 * x,
    ),
    (
        f"«dim L|const L = 2»\n{SCALE}module Net {{\n  use s : stack{{L}}(M)\n"
        "  fn apply(x : ℝ[4]) = s.apply(x)" + NET,
        "make it a `const`",
        lambda x: 9 * x,
    ),
    (
        GENERIC + "fn f(«θ : params M|m : M{4}, θ : params m», x : ℝ[4]) = m.apply(θ, x)",
        "write `params m`",
        lambda x: 3 * x,
    ),
    (
        GENERIC + "fn f(m : M{4}, θ : params m, x : ℝ[4]) = «M|m».apply(θ, x)",
        "call `m.apply(…)`",
        lambda x: 3 * x,
    ),
    (
        GENERIC + "fn g(m : M{4}, x : ℝ[4]) = x\nfn f(m : M{4}, x : ℝ[4]) = g(«M{4}|m», x)",
        "of a parameter that has",
        lambda x: x,
    ),
    (
        TEMPLATE + "«|module Mine = M{3}\n»fn f(θ : params «M|Mine», x : ℝ[4]) = Mine.apply(θ, x)",
        "name a variant",
        lambda x: 3 * x,
    ),
    (TEMPLATE + USING.format("M{«|3»}"), "give `K` in the braces", lambda x: 3 * x),
    (f"«dim L|const L = 3»\n{TEMPLATE}" + USING.format("M{L}"), "kind `nat`", lambda x: 3 * x),
    (
        SCALE
        + "module Twice«|(A)» {\n  use a : «M|A»\n  fn apply(x : ℝ[4]) = 2 * a.apply(x)\n}\n"
        + USING.format("Twice(M)"),
        "`module M(A, B) { … }`",
        lambda x: 6 * x,
    ),
    (
        'import "std/nn.psk" as nn\nmodule Net {\n«|  use m : nn.RMSNorm{4}\n»'
        "  fn apply(x : ℝ[4]) = «nn.RMSNorm|m.apply»(x)" + NET,
        "`use m : nn.RMSNorm…`",
        lambda x: x / rms(x),
    ),
    (
        "module Net {\n  «param|buffer» b : ℝ init = ones\n  fn apply(x : ℝ[4]) =\n"
        "    update b = mean(x)\n    x + b" + NET,
        "`buffer b : …`",
        lambda x: x + 1,
    ),
    (
        "module Net {\n  param w : ℝ[o: 1, i: 1, k: 4] init = «xavier_uniform»\n"
        "  fn apply(x : ℝ[4]) = abs(w) < sqrt(real(6) / (4 + 4 : ℝ))" + NET,
        "each fan counts",
        lambda: np.ones((1, 1, 4)),
    ),
    (
        "module M0 {\n  param w : ℝ\n}\n"
        + "".join(
            f"module M{k + 1} {{\n  use «a, b : |a : stack{{2}}(»M{k}«|)»\n}}\n" for k in range(16)
        )
        + F
        + "x",
        "with `stack`",
        lambda x: x,
    ),
]

OWN = "optimizer own { }\n" + F + "x\n"
INIT = "fn own_init(θ : ℝ[...]) = zeros(like = θ)\n"
STEP = "fn own_step(θ : ℝ[...], m : ℝ[...], g : ℝ[...]«{}|, lr : ℝ = 0.1») = (θ - «{}|lr * »g, m)"
BLOCKS = [
    (f"{OWN}«|{INIT}»" + STEP.format(", lr : ℝ = 0.1", "lr * "), "`own_init`", lambda x: x),
    (OWN + INIT + STEP.format("", ""), "`lr : ℝ`", lambda x: x),
    (
        "optimizer adamw {\n  schedule = decay\n}\nfn decay(t : «ℝ[2]|ℝ») = 1 / t\n" + F + "x",
        "`(t : ℝ [, total : ℝ]) -> ℝ`",
        lambda x: x,
    ),
    (
        RUN.format("«|optimizer adamw { }»", "M", "f", ""),
        "`optimizer adamw { }`",
        lambda x: 3 * x.sum(),
    ),
    (
        RUN.format(ADAMW, "M", "«g|f»", "") + "\nfn g(x : ℝ) = x",
        "has the type",
        lambda x: 3 * x.sum(),
    ),
    (
        RUN.format(ADAMW, "M", "f", '«data = stream "a.psk.d" ¦> batch(B = 2)|»'),
        "leave `data` out",
        lambda x: 3 * x.sum(),
    ),
    (
        RUN.format(ADAMW + "\nmodule G{K : dim} {\n  param w : ℝ[K]\n}", "«G{4}|M»", "f", ""),
        "wrap a generic module",
        lambda x: 3 * x.sum(),
    ),
    (
        "const B = 4\nconst T = 4\n" + SCALE + "inference serve {\n  model = M\n}\n"
        "«|fn next{B T : dim}(θ : params M, t : idx[4][batch: B, seq: T]) = t[seq: -1]\n»"
        "fn f(θ : params M, m : ℝ[4, 4]) = M.apply(θ, m)",
        "a generation function has",
        lambda m: 3 * m,
    ),
]

INDICES = [
    (DRAWS + "uniform(k, «like = 1») < 1", "a scalar", lambda: 1),
    (
        "gather(axis a, x, «positions(c: 6)|index(a: 4, real(positions(c: 6)))»)",
        "clamps them",
        lambda x: x[[0, 1, 2, 3, 3, 3]],
    ),
    (
        "dim T«| >= 2»\nfn f(x : ℝ[a: T]) =\n  let (v, _) = top_k(axis a, k: 2, x)\n  v",
        "`dim N >= 2`",
        lambda x: x[:1:-1],
    ),
    (
        "let (i, j) = (positions(a: 4), positions(a: 4) * 2)\n  «i - j < 0|real(i) - real(j) < 0»",
        "`real(i) - real(j)`",
        lambda: np.arange(4) > 0,
    ),
    (
        "fn f(x : ℝ[a: 4], n : nat = 2) =\n"
        "  gather(axis a, x, «positions(c: 2) + n|index(a: 4, real(n))»)",
        "`index(a: n, real(…))`",
        lambda x: x[2],
    ),
    (
        "fn f(m : ℝ[4, 4]) =\n  let i = index(k: 4, (m : ℝ[«c: 4, c|a: 4, c»: 4]))\n"
        "  gather(axis b, (m : ℝ[a: 4, b: 4]), i)",
        "`rename` one",
        lambda m: np.take_along_axis(m, m.clip(0, 3).astype(int), 1),
    ),
]

CASES = [*HABITS, *NAMES, *AXES, *NUMBERS, *LENGTHS, *FUNCTIONS, *INDICES, *MODULES, *BLOCKS]
