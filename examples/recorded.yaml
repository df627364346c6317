# Replies that were made elsewhere, three a row, with a gate. No model is loaded.
apiVersion: evalrun.dev/v1alpha1
kind: EvalRun
metadata: {name: recorded}
spec:
  evaluators:
    - label: sums
      evalType: key2_qa
      dataset:
        uri: data/recorded.jsonl
        keys: {prediction: replies}
  gates:
    - {evaluator: sums, metric: majority, min: 0.6}
  output: {uri: ../results}
