"""A network on graphs, which have no `batch` axis, and a line with metrics."""

import numpy as np

GRAPHS = """
dim N
dim E

module Edges {
  param own   : ℝ[3, 4]  init = xavier_uniform
  param score : ℝ[4]     init = normal(std = 0.5)
  fn apply(x : ℝ[node: N, 3], source : idx[N][edge: E], target : idx[N][edge: E]) -> ℝ[edge: E] =
    let h = tanh(x · own)
    (embed(h, source) * embed(h, target)) · score
}

fn loss(θ : params Edges, x : ℝ[node: N, 3], source : idx[N][edge: E], target : idx[N][edge: E],
        y : ℝ[edge: E]) -> ℝ[] =
  mean((Edges.apply(θ, x, source, target) - y)^2)
"""

SCORED = """
dim B

module Line {
  param w : ℝ[2, 1]  init = xavier_uniform
  fn apply(x : ℝ[batch: B, 2]) -> ℝ[batch: B, 1] = x · w
}

fn size(x : ℝ[batch: B, 1]) -> ℝ[] = mean(abs(x))

fn scores(error : ℝ[batch: B, 1]) -> (ℝ[], (ℝ[], ℝ[])) =
  let mse = mean(error^2)
  let rmse = sqrt(mse)
  let close = sum(where(abs(error) < 1, 1, 0))
  (mse, (rmse, close))

fn loss(θ : params Line, batch : (ℝ[batch: B, 2], ℝ[batch: B, 1])) -> (ℝ[], ((ℝ[], ℝ[]), ℝ[])) =
  let (x, y) = batch
  let error = Line.apply(θ, x) - y
  let (value, others) = scores(error)
  (value, (others, size(error)))

fn plain(θ : params Line, batch : (ℝ[batch: B, 2], ℝ[batch: B, 1])) -> ℝ[] =
  let (x, y) = batch
  mean((Line.apply(θ, x) - y)^2)
"""

SCORED_RUN = f"""{SCORED}
optimizer adamw {{
  lr = 0.1
}}

training run {{
  model = Line
  objective = loss
  optimizer = adamw
  epochs = 3
  data = stream "line.psk.d" |> shuffle(seed = 2) |> batch(B = 4)
  checkpoint every 2 steps to "ckpt/"
  log = "run.csv"
}}
"""


def graph_at(step):
    rng = np.random.default_rng(step)
    nodes, edges = rng.integers(1, 40), rng.integers(2, 90)
    x, (source, target) = rng.normal(size=(nodes, 3)), rng.integers(nodes, size=(2, edges))
    return x, source, target, x[source, 0] * x[target, 0]


def graph_loss(theta, x, source, target, y):
    h = (x @ theta["own"]).tanh()
    return (((h[source] * h[target]) @ theta["score"] - y) ** 2).mean()


def scores(w, x, y):
    error = x @ w - y
    mse, close = np.mean(error**2), np.sum(abs(error) < 1)
    return {"loss": mse, "rmse": np.sqrt(mse), "close": close, "size": np.mean(abs(error))}
