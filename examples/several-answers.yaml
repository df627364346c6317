# key2_q_ma: any of several answers is right. Some rows have a context.
apiVersion: evalrun.dev/v1alpha1
kind: EvalRun
metadata: {name: several-answers}
spec:
  model: {name: HuggingFaceTB/SmolLM2-135M}
  evaluators:
    - label: aliases
      evalType: key2_q_ma
      metrics: [any_math_verify, token_f1]
      dataset: {uri: data/aliases.jsonl}
      generation: {maxTokens: 24, stop: ["\n"]}
  output: {uri: ../results}
