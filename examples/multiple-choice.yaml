# key3_q_choices_a, asked in three ways: by each text, by each letter, and by a generated reply.
apiVersion: evalrun.dev/v1alpha1
kind: EvalRun
metadata: {name: multiple-choice}
spec:
  model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
  evaluators:
    - label: science
      evalType: key3_q_choices_a
      metrics: [ll_choice_acc, ll_letter_acc, letter_acc]
      dataset: {uri: data/science.jsonl}
      generation: {maxTokens: 24}
      gradeTruncated: true  # the limit is short on purpose
  output: {uri: ../results}
