# A team's own metric, from brevity.py beside this file.
apiVersion: evalrun.dev/v1alpha1
kind: EvalRun
metadata: {name: custom-metric}
spec:
  evaluators:
    - label: sums
      evalType: key2_qa
      metrics: [math_verify, "brevity:is_brief"]
      dataset:
        uri: data/recorded.jsonl
        keys: {prediction: replies.0}
  output: {uri: ../results}
