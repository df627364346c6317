# Each model answers the questions in its own run, and one more run rates them. Set OPENAI_API_KEY to run it.
apiVersion: evalrun.dev/v1alpha1
kind: EvalFleet
metadata: {name: arena-fleet}
spec:
  models:
    - {name: HuggingFaceTB/SmolLM2-135M-Instruct, displayName: instruct}
    - {name: HuggingFaceTB/SmolLM2-135M, displayName: base}
  template:
    judge:
      name: gpt-6-sol
      endpoint:
        url: https://api.openai.com/v1
        apiKeySecretRef: {name: openai, key: token}
        tokenBudget: 100000
    evaluators:
      - label: helpfulness
        evalType: arena
        dataset: {uri: data/instructions.jsonl}
        generation: {maxTokens: 32}
        gradeTruncated: true  # the limit is short on purpose, to keep the example quick
        arena: {anchor: base}
    output: {uri: ../results}
