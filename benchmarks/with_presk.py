"""The workloads in Presk, through its public API and with no option but the realization."""

from __future__ import annotations

from importlib.resources import files
from pathlib import Path
from typing import Any

import presk
from benchmarks.workloads import BETAS, DECAY, EPS, LR, Arm, Model, Operation, Product, Workload

OPERATIONS = Path(__file__).with_name("programs") / "operations.psk"


def program(model: Model) -> presk.Program:
    text = (files("presk") / "examples" / f"{model.family}.psk").read_text("utf-8")
    return presk.loads(text, model.consts)


def arm(work: Workload, realize: str = "f32", **options: Any) -> Arm:
    match work:
        case Model(trains=True):
            trainer = program(work).trainer(
                objective="loss",
                params=work.weights(),
                data=work.batch(),
                batch=work.B,
                shuffle=False,
                steps=10**6,
                optimizer={"lr": LR, "betas": BETAS, "eps": EPS, "weight_decay": DECAY},
                realize=realize,
                **options,
            )
            return lambda: (next(trainer)["loss"],)
        case Model():
            logits = program(work).compile("logits", realize=realize, **options)
            bound, (text, _) = logits.bind(work.weights()), work.batch()
            return lambda: (bound(text),)
        case Operation(kind, _, backward):
            entry = "softmax_rows" if kind == "softmax" else kind
            fn = presk.load(OPERATIONS).compile(entry, realize=realize, **options)
            *args, cotangent = work.inputs()
            if not backward:
                return lambda: (fn(*args),)

            def both() -> tuple[Any, ...]:
                value, parts = fn.vjp(*args, cotangent=cotangent, wrt=tuple(range(len(args))))
                return value, *parts

            return both
        case Product():
            product, (a, b) = (
                presk.load(OPERATIONS).compile(work.form, realize=work.dtype),
                work.inputs(),
            )
            return lambda: (product(a, b),)
