# key3_q_choices_as: several choices are right.
apiVersion: evalrun.dev/v1alpha1
kind: EvalRun
metadata: {name: multi-select}
spec:
  model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
  evaluators:
    - label: select-all
      evalType: key3_q_choices_as
      metrics: [micro_f1, set_f1, exact_set]
      dataset: {uri: data/select-all.jsonl}
      generation: {maxTokens: 24}
      gradeTruncated: true  # the limit is short on purpose
  output: {uri: ../results}
