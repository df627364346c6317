# key3_q_a_rejected: does the model find the better answer likelier?
apiVersion: evalrun.dev/v1alpha1
kind: EvalRun
metadata: {name: preference}
spec:
  model: {name: HuggingFaceTB/SmolLM2-135M}
  evaluators:
    - label: preferences
      evalType: key3_q_a_rejected
      metrics: [pairwise_ll_winrate, pairwise_ll_winrate_norm]
      dataset: {uri: data/preferences.jsonl}
  output: {uri: ../results}
