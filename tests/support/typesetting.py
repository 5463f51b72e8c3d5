"""Compiling LaTeX with a real engine, and a program whose names are hard to print."""

import subprocess

from tests.support.tools import need

HOSTILE = '*/ """ \\ </script> & % $ _ { # ^ ~ \n θ'

AWKWARD = """
dim B
module Odd_Näme {
  param w_1_, ŷ2 : ℝ[my_axis: 3]
  fn apply(x__y : ℝ[batch: B, my_axis: 3], ε : f64 = 2.5e-7) -> ℝ[batch: B] =
    let x__y = x__y * w_1_ + ε
    let 重み = (x__y^2)^3 / ŷ2^2
    let σ2 = clamp(重み, -1, 1)[my_axis: 0..3]
    ein[batch](σ2 * x__y)
}
fn loss_fn(θ : params Odd_Näme, x : ℝ[batch: B, my_axis: 3]) -> params Odd_Näme =
  grad(λ ж. sum(Odd_Näme.apply(ж, x) * Odd_Näme.apply(ж, -x)))(θ)
"""


def assert_compiles(document, folder):
    need("latex")
    (folder / "document.tex").write_text(document, encoding="ascii")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "document.tex"]
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    log = (folder / "document.log").read_text(encoding="latin-1")
    assert done.returncode == 0, log[-2000:]
    assert "Missing character" not in log
    assert (folder / "document.pdf").read_bytes().startswith(b"%PDF")
    return log
