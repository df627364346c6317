# A judge compares three models' responses, which are made up. Set OPENAI_API_KEY to run it.
apiVersion: evalrun.dev/v1alpha1
kind: EvalRun
metadata: {name: arena}
spec:
  judge:
    name: gpt-6-sol
    endpoint:
      url: https://api.openai.com/v1
      apiKeySecretRef: {name: openai, key: token}
      tokenBudget: 100000
  evaluators:
    - label: helpfulness
      evalType: arena
      dataset: {uri: data/responses.jsonl}
  output: {uri: ../results}
