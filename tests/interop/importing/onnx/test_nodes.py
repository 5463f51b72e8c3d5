"""A selection of ONNX's own node tests. `benchmarks.onnx_nodes` runs them all."""

from benchmarks import onnx_nodes

LACKING = (
    "Adagrad Adam ArrayFeatureExtractor Bernoulli Binarizer BitCast Compress DeformConv "
    "DequantizePacked Det MelWeightMatrix Momentum OptionalGetElement RoiAlign TfIdfVectorizer "
    "TreeEnsemble Unique optional_input"
)


def test_the_cases_of_each_operator_pass_or_are_refused_by_name(tmp_path):
    groups = {}
    for case in onnx_nodes.cases():
        if len(nodes := case.model.graph.node) == 1 and "expanded" not in case.name:
            groups.setdefault(nodes[0].op_type, []).append(case)
    outcomes = {
        case.name: onnx_nodes.outcome(case, tmp_path)
        for own in groups.values()
        for case in own[:: max(len(own) // 6, 3)]
    }
    passed = [name for name, (kind, _) in outcomes.items() if kind == onnx_nodes.PASSED]
    assert len(passed) > 0.8 * len(outcomes) > 200
    for name, (kind, why) in outcomes.items():
        assert kind != onnx_nodes.WRONG, name
        if kind == onnx_nodes.REFUSED and why.split("`")[1] not in LACKING.split():
            assert "do not fit together" not in why and "would have the shape" not in why, name
            assert "no such operator" not in why, name
