# A paid model and judge, with their prices and a cap. `evalrun estimate` needs no key; to run it, set
# OPENAI_API_KEY. The prices are made up: take yours from your provider's list.
apiVersion: evalrun.dev/v1alpha1
kind: EvalRun
metadata: {name: cost}
spec:
  model:
    name: gpt-6-luna
    revision: "2026-09"
    endpoint:
      url: https://api.openai.com/v1
      apiKeySecretRef: {name: openai, key: token}
      prices: {prompt: 0.15, cachedPrompt: 0.075, output: 0.6}
      batch: true
  judge:
    name: gpt-6-sol
    endpoint:
      url: https://api.openai.com/v1
      apiKeySecretRef: {name: openai, key: token}
      prices: {prompt: 2.5, output: 10}
    generation: {maxTokens: 200, thinkingTokens: 1000}
  maxCost: 0.5
  evaluators:
    - label: questions
      evalType: key2_qa
      metrics: [semantic_judge]
      dataset: {uri: data/questions.jsonl}
      generation: {maxTokens: 64, thinkingTokens: 1000}
  output: {uri: ../results}
