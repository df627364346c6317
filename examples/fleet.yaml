# Two models on the same evaluators, ranked, with a gate against the first.
apiVersion: evalrun.dev/v1alpha1
kind: EvalFleet
metadata: {name: smol}
spec:
  models:
    - {name: HuggingFaceTB/SmolLM2-135M, displayName: base}
    - {name: HuggingFaceTB/SmolLM2-135M-Instruct, displayName: instruct}
  template:
    model: {chatTemplate: false}
    evaluators:
      - label: science
        evalType: key3_q_choices_a
        dataset: {uri: data/science.jsonl}
        weight: 2
      - label: preferences
        evalType: key3_q_a_rejected
        dataset: {uri: data/preferences.jsonl}
    gates:
      - {evaluator: science, metric: ll_choice_acc, maxDrop: 0.1, baseline: {model: base}, advisory: true}
    output: {uri: ../results}
