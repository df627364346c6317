# code: the completions run against their tests in the sandbox.
apiVersion: evalrun.dev/v1alpha1
kind: EvalRun
metadata: {name: code}
spec:
  model: {name: HuggingFaceTB/SmolLM2-135M}
  evaluators:
    - label: programs
      evalType: code
      metrics: [pass@1, pass@2]
      dataset: {uri: data/programs.jsonl}
      generation: {maxTokens: 32, temperature: 0.4, samples: 2, stop: ["\ndef ", "\n\n"]}
  output: {uri: ../results}
