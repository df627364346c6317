apiVersion: evalrun.dev/v1alpha1
kind: EvalRun
metadata: {name: asked}
spec:
  judge: {name: judge, endpoint: {url: "http://127.0.0.1:29/v1"}}
  output: {uri: store}
  model: {name: adder, revision: "1", endpoint: {url: "http://127.0.0.1:29/v1"}}
  evaluators:
    - {label: sums, evalType: key2_qa, metrics: [math_verify, semantic_judge], dataset: {uri: sums.jsonl}}
  gates:
    - {evaluator: sums, metric: math_verify, maxDrop: 0.1, advisory: true, baseline: {uri: store/runs/default/asked/passed.json}}
    - {evaluator: sums, metric: math_verify, min: 0.9, advisory: true}
