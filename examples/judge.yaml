# A judge behind an endpoint grades a local model. Set OPENAI_API_KEY to run it.
apiVersion: evalrun.dev/v1alpha1
kind: EvalRun
metadata: {name: judge}
spec:
  model: {name: HuggingFaceTB/SmolLM2-135M-Instruct}
  judge:
    name: gpt-6-sol
    endpoint:
      url: https://api.openai.com/v1
      apiKeySecretRef: {name: openai, key: token}
      tokenBudget: 100000
  evaluators:
    - label: meaning
      evalType: key2_qa
      useSemanticJudge: true
      dataset: {uri: data/questions.jsonl, limit: 3}
      generation: {maxTokens: 24}
      gradeTruncated: true  # the limit is short on purpose, to keep the example quick
    - label: rubric
      evalType: freeform
      metrics: [rubric_judge]
      dataset: {uri: data/instructions.jsonl}
      generation: {maxTokens: 24}
      gradeTruncated: true
    - label: review
      evalType: code
      metrics: [code_judge]
      dataset: {uri: data/programs.jsonl, limit: 1}
      generation: {maxTokens: 48}
      gradeTruncated: true
  output: {uri: ../results}
